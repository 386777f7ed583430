"""Running one attempt at a job, in a worker, a child process or a test."""
