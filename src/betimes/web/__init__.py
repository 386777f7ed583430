"""What the dashboard and the counter's pages share: their look, their charts and signing in."""
