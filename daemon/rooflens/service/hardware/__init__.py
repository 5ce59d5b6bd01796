"""`rooflens hardware`, and the roofs that results are placed under."""
