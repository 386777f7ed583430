"""Values that every other package uses. Nothing here does I/O."""
