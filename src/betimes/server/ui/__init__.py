"""The dashboard."""

from betimes.server.ui.pages import Dashboard

__all__ = ["Dashboard"]
