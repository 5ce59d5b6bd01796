"""Lenses, hints, hovers, code actions and diagnostics."""
