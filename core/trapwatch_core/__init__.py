"""What training and trap must agree on: photos, crops, bundles, messages and errors."""
