"""Builds each profiler's command line, and reads its list of counters."""
