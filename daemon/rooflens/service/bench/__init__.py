"""`rooflens bench`: measures each case, compares it with its baseline, and records it."""
