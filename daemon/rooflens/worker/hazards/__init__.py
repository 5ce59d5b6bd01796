"""Finds hazards: `awkward` and `sizes` derive inputs, `trials` runs them, and `deviation` says which break a kernel."""
