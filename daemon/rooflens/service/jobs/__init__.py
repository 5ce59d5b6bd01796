"""Runs jobs on targets, and explains those that fail."""
