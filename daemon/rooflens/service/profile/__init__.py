"""`rooflens profile`: which profilers there are, running one, and reading a report."""
