"""The one renderer of the results page, for the panel and for the report's file."""
