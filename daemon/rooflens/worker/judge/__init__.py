"""Decides whether a kernel computes what its reference does. `trials` is the entry point."""
