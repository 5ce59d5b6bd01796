"""`rooflens trace`, and its cache."""
