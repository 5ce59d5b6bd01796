"""Reads what Nsight Compute exports."""
