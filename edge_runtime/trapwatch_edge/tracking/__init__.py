"""Follows insects from frame to frame, with no I/O. Start reading at `tracker.step`."""
