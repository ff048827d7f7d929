"""An image model and a text model, trained apart and fused by their scores (Duan et al. 2023)."""
