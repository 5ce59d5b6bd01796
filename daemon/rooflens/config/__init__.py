"""Paths, settings and the reading and writing of users' files."""
