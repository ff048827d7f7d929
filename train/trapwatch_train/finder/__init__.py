"""The finder: boxes around every insect, whatever its species."""
