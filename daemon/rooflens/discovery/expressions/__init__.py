"""Parses the expressions and shapes that `rooflens trace` takes."""
