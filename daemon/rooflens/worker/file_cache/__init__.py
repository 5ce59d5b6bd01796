"""The private cache on a target, from which a job's files are laid out as they lie beside the editor."""
