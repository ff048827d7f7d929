"""The frozen embedder that ships in the package, on which `teach` fits its heads."""
