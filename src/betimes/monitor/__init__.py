"""What operators see: what workers report, and what is counted in the store."""
