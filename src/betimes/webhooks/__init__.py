"""Jobs that are delivered as signed HTTP requests, following Standard Webhooks."""

RESULTS = ("2xx", "3xx", "4xx", "5xx", "timeout", "unreachable", "refused")
"""What can become of one delivery."""
