"""Reads what torch.profiler exports."""
