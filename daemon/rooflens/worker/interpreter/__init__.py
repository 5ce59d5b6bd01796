"""Triton with no GPU: its interpreter can show whether a kernel is right, never how fast it is."""
