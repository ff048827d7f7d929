"""Teaching models from reviewed crops, keeping them, and rolling them out."""
