"""Nodes whose database goes away, and comes back."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from betimes.store.postgres import claims, jobs
from tests.support import databases, eventually
from tests.support.databases import PASSWORD
from tests.support.proxies import Wire
from tests.support.site import Site

pytestmark = pytest.mark.cluster

# What `pg_ctl stop -m ...` sends.
MODES = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}


@pytest.fixture(scope="module")
def fragile():
    with databases.postgresql() as server:
        # A commit that went by this would be lost in an immediate stop.
        server.execute("ALTER SYSTEM SET synchronous_commit = off")
        server.execute("ALTER SYSTEM SET wal_writer_delay = '10 s'")
        server.execute("SELECT pg_reload_conf()")
        yield server


@pytest.mark.parametrize("fault", [*MODES, "cut", "stall"])
def test_an_outage_gives_503_in_time_loses_nothing_and_fails_no_job(fragile, tmp_path, fault):
    url = fragile.create_database()
    with Wire(url) as wire, Site(tmp_path, url) as site, ThreadPoolExecutor(40) as pool:
        nodes = [site.serve(env={"BETIMES_DB": wire.url}) for _ in range(2)]
        children = [node.children() for node in nodes]
        plain, relay = site.add_many(
            [(task, {"name": "open"}, {"attempts": 1}) for task in ("gate", "relay")]
        )
        eventually(lambda: len(site.events()) == 2)
        job = {"task": "mark", "delay": 0.2, "attempts": 1}
        acknowledged = [nodes[n % 2].post("/v1/jobs", job).json["id"] for n in range(30)]

        fragile.process.stop(MODES[fault]) if fault in MODES else getattr(wire, fault)()
        (site.folder / "open").touch()
        began = time.monotonic()
        calls = [
            pool.submit(node.request, *call)
            for node in nodes
            for call in [
                *[("POST", "/v1/jobs", job)] * 10,
                ("POST", "/v1/jobs", {"task": "unheard-of"}),
                ("POST", "/v1/jobs/reschedule", {"id": 1, "delay": 5}),
                ("GET", "/v1/jobs"),
                ("GET", "/healthz"),
            ]
        ]
        answers = [call.result() for call in calls]
        assert time.monotonic() - began < 15
        assert {(each.status, each.headers["retry-after"]) for each in answers} == {(503, "1")}
        eventually(lambda: all("is unavailable" in node.log for node in nodes))
        assert not any("works again" in node.log for node in nodes)
        fragile.start() if fault in MODES else wire.mend()

        for node in nodes:
            eventually(lambda node=node: node.post("/v1/jobs", job).status == 201)
        site.settled()
        assert set(acknowledged) <= {event["id"] for event in site.events()}
        assert {job.state for job in site.jobs.list()} == {"done"}
        assert len(site.events(plain.id)) == 1 and site.jobs.get(relay.id).result
        assert [node.children() for node in nodes] == children
        said = [node.log for node in nodes] + [each.body.decode() for each in answers]
        assert PASSWORD not in "".join([*said, *(job.error or "" for job in site.jobs.list())])
        assert "127.0.0.1" not in answers[-1].body.decode()


def test_a_claim_whose_answer_is_lost_is_run_all_the_same(site, wire):
    worker = site.worker(env={"BETIMES_DB": wire.url})
    wire.loses_answer_to = claims._TAKE.name
    job = site.jobs.wait(site.add("mark").id, timeout=20)
    assert (job.state, job.attempt, len(site.events())) == ("done", 1, 1)
    assert "claiming: the store" in worker.log


def test_a_request_whose_commit_is_in_doubt_is_safe_to_repeat_with_its_key(site, wire):
    server = site.serve("--no-worker", env={"BETIMES_DB": wire.url})
    wire.loses_answer_to = jobs._INSERT.name
    first, second = (
        server.get("/?operate=mark&delay=1h", headers={"Idempotency-Key": "a"}) for _ in range(2)
    )
    assert first.status == 503 and "may or may not have been made" in first.json["detail"]
    assert [job.id for job in site.jobs.list()] == [second.json["id"]]


def test_the_password_is_in_no_output_and_no_childs_command_line(site):
    server = site.serve()
    site.jobs.wait(site.add("explode", {"message": "no"}).id, timeout=20)
    said = [server.log, server.get("/healthz").body.decode()]
    said += [" ".join(child.cmdline()) for child in server.children()]
    wrong = site.url.replace(PASSWORD, f"{PASSWORD}-wrong")
    for command in (["migrate"], ["backup", "copy.db"], ["serve", "-p0", "--db", wrong]):
        done = site.run(*command)
        said.append(done.stdout + done.stderr)
    assert "pg_dump" in said[-2] and "password authentication failed" in said[-1]
    assert "tester@127.0.0.1" in server.log and PASSWORD not in "".join(said)
