"""What Betimes raises."""

from betimes.model.job import Job


class BetimesError(Exception):
    """The base of Betimes's errors. `job` is the job concerned, where there is one."""

    def __init__(self, message: str, job: Job | None = None) -> None:
        super().__init__(message)
        self.job = job


class InvalidJob(BetimesError, ValueError):
    """An argument or option is wrong. The message names it, and nothing was stored."""


class TooLarge(InvalidJob):
    """A payload or a request is over its size limit."""


class JobNotFound(BetimesError, LookupError):
    """No retained job has this id or key."""


class KeyHeld(BetimesError):
    """A waiting job, `job`, holds the key. Choose another `if_exists` to keep or replace it."""

    job: Job


class WrongState(BetimesError):
    """The control does not apply to `job` in its present state. Nothing was changed."""

    job: Job


class TooLate(WrongState):
    """A worker has already taken `job`: it is about to run, is running or has run."""


class StoreError(BetimesError):
    """The store cannot be used: it is missing, damaged, or from a newer release."""


class StoreBusy(StoreError):
    """The store is locked or out of reach, or its disk is full or failing. Try again later."""


class Contended(StoreBusy):
    """An open transaction has locked a key or a job that this needs."""


def shown(value: object) -> str:
    """A value as a message quotes it: escaped, and short."""
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    text = repr(value[:80] if isinstance(value, str) else value)
    return text if len(text) <= 70 else text[:67] + "..."


def printable(line: str) -> str:
    """Users' text for a terminal or a log, with its control characters escaped."""
    return (
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
    )
