"""Runtimes that execute a bundle's graphs. `contract` says what each must do."""
