import pytest
from msgspec.structs import replace

from betimes import Fail, Retry, StoreBusy, WorkerLost
from betimes.execution.outcome import FREE_RETRIES, Rules, Unstarted, outcome_of
from betimes.model.clock import SECOND
from betimes.store import Claim
from betimes.tasks.cron import Schedule

RULES = Rules(backoff=lambda attempt: attempt * 10 * SECOND, on_failure=list)
FIRST = Claim(1, 1, 1, 1, "t", None, None, 0, 5, 0, 0, 0, 1, 3, "{}", None)
LAST = replace(FIRST, attempt=3)


@pytest.mark.parametrize(
    ("claim", "error", "store_errors", "kind", "seconds"),
    [
        (LAST, None, 0, "done", 0),
        (LAST, Unstarted(), 0, "unstarted", 0),
        (FIRST, ValueError(), 0, "retry", 10),
        (FIRST, Retry(delay=7), 0, "retry", 7),
        (FIRST, Fail(), 0, "failed", 0),
        (FIRST, WorkerLost(), 0, "failed", 0),
        (LAST, Retry(delay=7), 0, "failed", 0),
        (LAST, StoreBusy("locked"), FREE_RETRIES + 1, "retry", 30),
    ],
)
def test_an_ending_has_one_outcome(claim, error, store_errors, kind, seconds):
    outcome = outcome_of(RULES, claim, 0, 0, None, error, store_errors)
    assert (outcome.kind, outcome.retry_at) == (kind, seconds * SECOND)
    assert outcome.spends_attempt and (outcome.follow_ups is list) == (kind == "failed")


def test_the_stores_first_errors_spend_no_attempt():
    outcome = outcome_of(RULES, LAST, 0, 0, None, StoreBusy("locked"), 1)
    assert (outcome.kind, outcome.spends_attempt) == ("retry", False)
    assert 0 < outcome.retry_at < SECOND


@pytest.mark.parametrize(("now", "kind"), [(49, "retry"), (50, "failed")])
def test_a_tick_is_retried_only_before_the_next(now, kind):
    rules = replace(RULES, schedule=Schedule("* * * * *", "UTC", "latest"))
    tick = replace(FIRST, lane="cron:t")
    assert outcome_of(rules, tick, 0, now * SECOND, None, ValueError()).kind == kind
    assert outcome_of(rules, FIRST, 0, now * SECOND, None, ValueError()).kind == "retry"
