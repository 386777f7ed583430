"""Jobs that are delivered as signed HTTP requests, following Standard Webhooks."""
