"""Reads JSON, CSV and SQLite reports within limits, whichever profiler wrote them."""
