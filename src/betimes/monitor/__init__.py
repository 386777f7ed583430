"""Monitoring: the statuses and tallies that workers report, and counts of the stored jobs."""
