"""Markdown for hovers, and text for lenses and diagnostics."""
