"""Gathers what the results page shows. Nothing here runs a kernel."""
