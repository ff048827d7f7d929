"""From the pixels of a frame to boxes, looking only where it has changed."""
