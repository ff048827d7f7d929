"""Live cameras: when to capture, and how to get a frame from each kind."""
