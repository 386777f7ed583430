"""More webhook origins than a worker has room for, or than one round looks at."""

import socket
from contextlib import ExitStack

from msgspec.structs import replace

from betimes.store import NewJob
from betimes.webhooks import delivery
from betimes.worker import origins, queue_runners
from tests.support import eventually


def add_webhooks(app, ports, attempts=1):
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    job = NewJob("", "hook", "", None, "error", 5, 0, attempts, 10**9, 0, "{}")
    hooks = [replace(job, queue=f"url:{url}", url=url, allowed_hosts="127.0.0.1") for url in urls]
    app.client.store.add([hooks])


def silent_ports(stack, count):
    servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
    return [server.getsockname()[1] for server in servers]


def test_every_origin_has_its_turn_although_all_are_silent(either, work, monkeypatch):
    monkeypatch.setattr(origins, "PAGE", 3), monkeypatch.setattr(queue_runners, "MAX_ORIGINS", 4)
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 0.05)
    with ExitStack() as stack:
        add_webhooks(either, silent_ports(stack, 20))
        work(either)
        eventually(lambda: either.jobs.count(state="failed") == 20)
    assert all("did not answer" in job.error for job in either.jobs.list())


def test_a_round_that_finds_no_room_does_a_bounded_amount_of_work(either, work, monkeypatch):
    monkeypatch.setattr(origins, "PAGE", 10), monkeypatch.setattr(queue_runners, "MAX_ORIGINS", 4)
    rounds, tidy, get = [], queue_runners.QueueRunners.tidy, queue_runners.QueueRunners.get

    def counted_tidy(self, **options):
        rounds[-1].append("tidy") if options else rounds.append([])
        return tidy(self, **options)

    monkeypatch.setattr(queue_runners.QueueRunners, "tidy", counted_tidy)
    monkeypatch.setattr(
        queue_runners.QueueRunners, "get", lambda s, q: rounds[-1].append("get") or get(s, q)
    )
    with ExitStack() as stack:
        add_webhooks(either, silent_ports(stack, 60))
        work(either)
        eventually(lambda: either.jobs.count(state="running") == 4)
        eventually(lambda: len(rounds) > 20)
        # Once the ports close, deliveries end and rounds do find room.
        while_full = list(rounds)
    assert max(each.count("tidy") for each in while_full) == 1
    assert max(each.count("get") for each in while_full) <= 10 + 4


def test_a_busy_origin_is_seen_in_every_round_until_it_runs_dry(either, monkeypatch):
    monkeypatch.setattr(origins, "PAGE", 3), monkeypatch.setattr(origins, "MEMORY_SECONDS", 60)
    monkeypatch.setattr(origins, "PAUSE_FACTOR", 0)
    add_webhooks(either, range(10, 30))
    scan, busy = origins.OriginScan(either.client.store), "url:http://127.0.0.1:10"
    scan.note_claim(busy, scan.next_due(0)[busy], got_any=True)
    assert [busy in scan.next_due(0) for _ in range(3)] == [True] * 3
    scan.note_claim(busy, 0, got_any=False)
    assert busy not in scan.next_due(0)
