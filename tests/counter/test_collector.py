import asyncio

from betimes import StoreBusy
from betimes.counter import collector, sites
from betimes.counter.jobs import FOLD, CounterJobs
from tests.counter.support import FIREFOX

HIT = {
    "method": "GET",
    "query_string": b"site=example.com&path=/",
    "headers": [(b"user-agent", FIREFOX.encode())],
    "client": ("127.0.0.1", 1),
}


def test_hits_are_stored_in_bounded_batches_and_only_a_failed_batch_is_refused(app, monkeypatch):
    jobs = CounterJobs(app)
    with jobs.database.write() as db:
        sites.add(db, "example.com")
    spool, sizes = jobs.spool, []

    def fail_the_second(hits):
        sizes.append(len(hits))
        if len(sizes) == 2:
            raise StoreBusy("the disk is full")
        spool(hits)

    monkeypatch.setattr(jobs, "spool", fail_the_second)
    monkeypatch.setattr(collector, "MAX_BATCH", 2)
    collect = collector.Collector(jobs, [], None).collect

    async def five_at_once():
        return await asyncio.gather(*map(collect, [HIT] * 5))

    refused = (503, "the hit could not be stored")
    assert asyncio.run(five_at_once()) == [None, None, refused, refused, None]
    assert sizes == [2, 2, 1] and app.jobs.count(task=FOLD) == 2
