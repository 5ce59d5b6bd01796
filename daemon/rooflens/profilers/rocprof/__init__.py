"""Reads what rocprofv3 and the older rocprof write."""
