"""What the worker and the daemon both use. Nothing here imports torch."""
