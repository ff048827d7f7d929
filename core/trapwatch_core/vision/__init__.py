"""Photos, boxes, tiles and crops."""
