"""The worker's long-lived process, and the process that it starts for each job."""
