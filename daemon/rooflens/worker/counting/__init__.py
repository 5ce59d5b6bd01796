"""Counts the FLOPs and minimum bytes of one call by watching torch's ops. `work` is the entry point."""
