"""The bundle, its labels, and the runtime that executes its graphs."""
