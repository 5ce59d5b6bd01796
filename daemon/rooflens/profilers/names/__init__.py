"""Parses kernels' names, matches them across profilers, and tells their libraries."""
