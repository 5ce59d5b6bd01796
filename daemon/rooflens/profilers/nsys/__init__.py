"""Reads what Nsight Systems exports."""
