"""What the dashboard and the counter's pages share: their style, their charts and signing in."""
