"""Running a function on a `concurrent.futures` executor."""
