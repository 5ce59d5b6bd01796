"""Takes timing samples: `sampler` runs the functions, and `rules` decides when to stop."""
