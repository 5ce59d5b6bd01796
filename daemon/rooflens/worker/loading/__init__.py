"""Imports the user's file, and turns what it defines into cases."""
