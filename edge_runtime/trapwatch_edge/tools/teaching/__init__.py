"""`trapwatch teach`: labelled photos in, a bundle and its report out. It needs no torch."""
