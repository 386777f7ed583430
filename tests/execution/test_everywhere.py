"""A job ends in the same way under the test clock, a worker, `run_worker` and isolation."""

import pytest

from betimes import JobNotFound, testing
from tests.execution import tasks
from tests.support import eventually
from tests.support.workers import Workers, embedded, interrupt

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


@pytest.fixture(params=["test clock", "worker", "run_worker", "isolated"])
def run(request, shared):
    """Call with prepared jobs, to run them to their ends."""

    def has_ended():
        return shared.jobs.oldest() is None

    def run(prepared, until=has_ended):
        jobs = shared.enqueue_many(prepared)
        if request.param == "test clock":
            with testing.clock(shared, raises=False) as clock:
                clock.advance(1)
            assert until()
        elif request.param == "run_worker":
            with embedded(shared):
                eventually(until, 60)
        else:
            interrupt(shared, 2 * (request.param == "isolated"))
            workers = Workers()
            workers.start(shared)
            try:
                eventually(until, 60)
            finally:
                workers.stop()
        return [shared.jobs.get(job.id) for job in jobs] if until is has_ended else jobs

    return run


def summary(job):
    return job.state, job.attempt, job.result, job.error and job.error.splitlines()[0]


ENDINGS = {
    "text": ("done", 1, "text", None),
    "attempt": ("done", 1, 1, None),
    "context": ("done", 1, "nobody", None),
    "object": ("done", 1, None, None),
    "raise": ("failed", 2, None, "ValueError: no"),
    "fail": ("failed", 1, None, "never"),
    "exit": ("failed", 2, None, "SystemExit: 3"),
}


def test_every_kind_of_handler_ends_alike(run):
    cases = [(kind, what) for kind in tasks.HANDLERS for what in [*ENDINGS, "context"]]
    jobs = run([tasks.HANDLERS[kind].prepare(what) for kind, what in cases])
    assert [(case, summary(job)) for case, job in zip(cases, jobs, strict=True)] == [
        (case, ENDINGS[case[1]]) for case in cases
    ]
    assert all('raise ValueError("no")' in j.error for j in jobs if j.payload["what"] == "raise")


def test_a_job_whose_body_cannot_have_run_is_never_done(run):
    jobs = run([task.prepare("text") for task in tasks.NEVER_RUN])
    assert {job.task: job.state for job in jobs} == {job.task: "failed" for job in jobs}
    for job in jobs:
        assert any(
            reason in job.error
            for reason in ("is a generator", "does not await it", "must be a plain def")
        )


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_handlers_forked_child_ends_with_the_handler(run):
    statuses = {"fork and exit": 7, "fork and return": 0, "fork and raise": 1}
    handlers = [tasks.HANDLERS[kind] for kind in ("thread", "async", "process")]
    jobs = run([handler.prepare(what) for handler in handlers for what in statuses])
    assert [job.result for job in jobs] == [*statuses.values()] * 3


def test_a_pipelines_errors_name_their_stage_and_its_stop_is_one(run):
    jobs = run(map(tasks.staged.prepare, ["text", "raise", "fail", "stop"]))
    assert list(map(summary, jobs)) == [
        ("done", 1, "text", None),
        ("failed", 2, None, "stage awaited: ValueError: no"),
        ("failed", 1, None, "stage awaited: never"),
        ("failed", 2, None, "stage awaited: betimes.pipeline.signals.Stop: enough"),
    ]


def test_only_the_culprit_of_a_batch_fails(run):
    jobs = run(map(tasks.batch.prepare, ["text", "raise", "text"]))
    done = ("done", 1, None, None)
    assert list(map(summary, jobs)) == [done, ENDINGS["raise"], done]


def test_a_transactions_writes_last_only_if_its_job_is_done(run, shared):
    jobs = run(map(tasks.write.prepare, ["text", "raise"]))
    assert list(map(summary, jobs)) == [ENDINGS["text"], ENDINGS["raise"]]
    with shared.transaction(read_only=True) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE name LIKE 'job%'").fetchall()
    assert tables == [(f"job_{jobs[0].id}",)]


def test_a_timeout_cancels_a_coroutine_even_behind_a_plain_decorator(run):
    [job] = run([tasks.hang.prepare()])
    assert summary(job) == (
        "failed",
        2,
        None,
        "TimeoutError: cancelled after its timeout of 0.05 s",
    )


def test_a_done_job_goes_when_its_retain_is_over(run, shared):
    [job] = run([tasks.fleeting.prepare()], until=lambda: not shared.jobs.count())
    with pytest.raises(JobNotFound):
        shared.jobs.get(job.id)
