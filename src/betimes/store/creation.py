"""Saying where a new store has been made, since its path or its URL may be a mistake."""

import logging

log = logging.getLogger("betimes")


def log_creation(where: object) -> None:
    # Python shows only warnings to a program that has not set logging up.
    level = logging.INFO if log.isEnabledFor(logging.INFO) else logging.WARNING
    log.log(level, "created new tables for Betimes in %s", where)
