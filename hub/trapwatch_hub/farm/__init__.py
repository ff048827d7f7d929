"""The grower's side: names and blocks, thresholds, treatments and the weekly report."""
