"""Running a function in child processes."""
