"""The private cache on a target, from which a job's files are written in the same layout as on the editor's machine."""
