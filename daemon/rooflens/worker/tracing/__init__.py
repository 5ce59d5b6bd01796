"""Records what torch dispatches for an expression, or for a kernel or its reference."""
