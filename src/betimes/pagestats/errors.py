"""The error that ends a run. A single page's error does not: it goes in that page's row."""

from betimes import BetimesError


class PagestatsError(BetimesError):
    """The source, the destination or an option is unusable. The message holds no password."""
