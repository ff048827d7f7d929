"""`trapwatch evaluate` on whole frames. It needs no torch, so it runs on the trap too."""
