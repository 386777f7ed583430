"""The work that a worker repeats in the background."""
