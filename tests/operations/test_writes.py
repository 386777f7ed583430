"""The changes that do not join a transactional handler's transaction."""

import pytest

from betimes import current_connection


def use_transaction(app):
    with app.transaction():
        pass


@pytest.mark.parametrize(
    "change",
    [lambda app: app.hold("other"), lambda app: app.release(shift=True), use_transaction],
    ids=["hold", "release", "transaction"],
)
def test_a_handler_that_has_sqlites_write_lock_is_refused_and_does_not_wait_for_itself(
    either, db, work, change
):
    either.task(name="other")(lambda: None)

    @either.task(transactional=True, attempts=1)
    def changing(locks_first: bool):
        if locks_first:
            current_connection().execute("CREATE TABLE purse (gold integer)")
        change(either)

    work(either)
    assert either.jobs.wait(changing.enqueue(False).id, timeout=10).state == "done"
    job = either.jobs.wait(changing.enqueue(True).id, timeout=10)
    if "://" in db:
        assert job.state == "done"
    else:
        assert job.state == "failed" and "would wait for itself" in job.error
