"""Real processes against the clock. Bounds here are promises; speed belongs in benchmarks/."""

import random
import signal
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from betimes import TooLate
from tests.support import eventually
from tests.support.site import on_both_stores


@on_both_stores
def test_controls_racing_the_due_instant_tell_the_truth(site):
    site.worker(), site.worker()
    mark = site.app.task(name="mark")(lambda: None)

    def race(job, control):
        try:
            if control == "cancel":
                return "cancelled", site.jobs.cancel(job.id)
            return "moved", site.jobs.reschedule(job.id, shift=0.5)
        except TooLate:
            assert job.due_at.timestamp() - time.time() <= 0.05
            return "too late", job

    def racer(seed):
        """Aims by how long its last call took, so that on a slow store too some races are won."""
        chance, lag, verdicts = random.Random(seed), 0, []
        for _ in range(64):
            job = mark.using(delay=0.08 + 2 * lag).enqueue()
            aim = job.due_at.timestamp() + chance.uniform(-0.07, 0.01) - lag
            time.sleep(max(aim - time.time(), 0))
            began = time.monotonic()
            verdicts.append(race(job, chance.choice(["cancel", "move"])))
            lag = time.monotonic() - began
        return verdicts

    with ThreadPoolExecutor(32) as pool:
        verdicts = [verdict for some in pool.map(racer, range(32)) for verdict in some]
    site.settled()

    starts = defaultdict(list)
    for event in site.events():
        starts[event["id"]].append(event["at"])
    for verdict, job in verdicts:
        assert len(starts[job.id]) == (verdict != "cancelled")
        assert all(start >= job.due_at.timestamp() for start in starts[job.id])
    assert min(Counter(verdict for verdict, _ in verdicts).values()) >= 10
    assert len({verdict for verdict, _ in verdicts}) == 3


@on_both_stores
def test_2000_keys_that_rearm_themselves_lose_no_beat(site):
    site.worker(), site.worker()
    keys = [f"mine:{number}" for number in range(2000)]
    site.add_many([("beat", {"number": 1, "last": 5}, {"key": key}) for key in keys])
    eventually(lambda: site.jobs.count(state="done") == 10_000, timeout=100)
    beats = defaultdict(list)
    for event in site.events():
        assert event["attempt"] == 1 and event["late"] >= 0
        beats[event["key"]].append(event["number"])
    assert beats == {key: [1, 2, 3, 4, 5] for key in keys}


@pytest.fixture
def pair(site):
    """Two workers, one of them in the middle of a job. Neither may ever be taken for dead."""
    workers = [site.worker("--lease", "1") for _ in range(2)]
    job = site.add("gate", {"name": "open"})
    eventually(site.events)
    eventually(lambda: len(site.app.client.store.workers()) == 2)
    yield workers

    def beats():
        return {peer.id: peer.beats for peer in site.app.client.store.workers()}

    before = beats()
    eventually(lambda: all(beats()[id] > count + 15 for id, count in before.items()))
    (site.folder / "open").touch()
    site.jobs.wait(job.id, timeout=20)
    assert len(site.events(job.id)) == 1
    assert not any("WARNING" in worker.log for worker in workers)


@on_both_stores
def test_timers_follow_a_wall_clock_that_steps_forward(site, pair):
    passed, beyond = site.add("mark", delay=1800), site.add("mark", delay=7200)
    site.step(wall=3600)
    stepped_at = site.shared.time()
    [event] = eventually(lambda: site.events(passed.id))
    assert event["at"] - stepped_at < 1
    assert site.jobs.get(beyond.id).state == "scheduled"


@on_both_stores
def test_timers_follow_a_wall_clock_that_steps_back(site, pair):
    # Close together, so that some are claimed and held in memory at the moment of the step.
    jobs = site.add_many([("mark", None, {"delay": 0.2 + n / 200}) for n in range(400)])
    eventually(lambda: len(site.events()) > 20)
    site.step(wall=-3600)
    site.jobs.wait(site.add("mark", delay=2.5).id, timeout=20)
    waiting = site.jobs.list(task="mark", state="scheduled")
    assert len(waiting) > 100 and site.jobs.count(task="mark", state="running") == 0
    site.step(wall=3600)
    stepped_at = site.shared.time()
    eventually(lambda: site.jobs.count(task="mark", state="done") == len(jobs) + 1)
    assert max(event["at"] for event in site.events()) - stepped_at < 1
    assert all(job.started_at >= job.due_at for job in site.jobs.list(task="mark"))


@pytest.mark.parametrize("monotonic", [0, 3600], ids=["suspend", "paused machine"])
@on_both_stores
def test_timers_catch_up_after_an_hours_sleep(site, pair, monotonic):
    job = site.add("mark", delay=1800)
    with site.between_writes():
        for worker in pair:
            worker.freeze()
    site.step(wall=3600, monotonic=monotonic)
    woke_at = site.shared.time()
    for worker in pair:
        worker.signal(signal.SIGCONT)
    [event] = eventually(lambda: site.events(job.id))
    assert event["at"] - woke_at < 1


@on_both_stores
def test_a_restart_drains_100000_overdue_jobs_oldest_first_in_bounded_memory(site):
    server = site.serve()
    site.jobs.wait(site.add("single").id, timeout=20)
    at_rest = server.child("worker").memory_info().rss
    server.stop()
    ages = random.Random(3).sample(range(1, 1_000_000), 100_000)
    now = time.time()
    jobs = site.add_many([("single", None, {"at": now - age}) for age in ages])

    server = site.serve()
    newest, peak, answers = jobs[ages.index(min(ages))].id, 0, 0
    while server.get(f"/v1/jobs/{newest}").json["state"] != "done":
        assert server.get("/?operate=mark&delay=1h").status == 200
        peak, answers = max(peak, server.child("worker").memory_info().rss), answers + 1
        time.sleep(0.02)
    assert answers >= 5
    assert peak - at_rest < 25e6
    in_due_order = [job.id for job in sorted(jobs, key=lambda job: job.due_at)]
    assert [event["id"] for event in site.events()[1:]] == in_due_order


@on_both_stores
def test_a_busy_task_delays_no_other_and_its_waiting_jobs_can_be_cancelled(site):
    site.worker()
    # Quick jobs first, so that the worker expects more of them and claims too many.
    site.add_many([("gate", {"name": "."}, {})] * 200)
    site.settled()
    jobs = site.add_many([("gate", {"name": "open"}, {"key": str(n)}) for n in range(50)])
    eventually(lambda: len(site.events()) == 202 and site.jobs.count(state="running") == 2)

    other = site.add("mark", delay=0.3)
    assert eventually(lambda: site.events(other.id))[0]["late"] < 1
    started = {event["id"] for event in site.events()}
    for job in jobs:
        if job.id not in started:
            assert site.add("gate", key=job.key, if_exists="keep").id == job.id
            assert site.jobs.cancel(job.id).attempt == 0
    (site.folder / "open").touch()
    site.settled()
    assert len(site.events()) == 203


@on_both_stores
def test_a_hanging_webhook_host_delays_no_other(site, receiver):
    hanging, healthy = receiver(), receiver()
    hanging.awake.clear()
    server = site.serve("--allow-host", hanging.host, "--allow-host", healthy.host)
    server.post("/v1/jobs", [{"url": hanging.url}] * 500)
    eventually(lambda: len(hanging.deliveries) == 32)
    due = [time.time() + 0.2 + n / 50 for n in range(50)]
    server.post("/v1/jobs", [{"url": healthy.url, "at": at, "payload": at} for at in due])
    eventually(lambda: len(healthy.deliveries) == 50)
    assert all(-1e-6 <= each.at - each.json["data"] < 1 for each in healthy.deliveries)
    assert len(hanging.deliveries) == 32
    assert server.post("/v1/jobs/cancel", {"id": 500}).status == 200
