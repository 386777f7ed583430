"""What Python, HTTP, the dashboard and the command line can do with jobs."""
