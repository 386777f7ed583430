"""A running pipeline: its queues and the workers of its stages."""
