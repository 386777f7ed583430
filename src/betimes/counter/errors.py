"""What the counter raises."""

from betimes import BetimesError


class CounterError(BetimesError):
    """Something that the user must put right. Its message is all that they need."""
