"""What all models that name insects share: their data, their form once trained, and their runs."""
