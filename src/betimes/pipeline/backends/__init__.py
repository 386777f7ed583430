"""Where a stage's function runs, when that is not on a thread."""
