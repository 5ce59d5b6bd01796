"""Finds the vendors' profilers, and runs a kernel or a command under one."""
