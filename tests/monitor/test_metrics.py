import json
import signal

import psutil

from tests.support import eventually
from tests.support.daemons import free_port
from tests.support.metrics import Scrape
from tests.support.site import on_both_stores

WORKS = "tests.support.works:app"


@on_both_stores
def test_any_server_gives_the_figures_of_all_workers_even_after_they_stop(site):
    server = site.serve("--no-worker", app=WORKS)
    site.add("mark", at=site.app.now().timestamp() - 100)
    site.add("mark", delay=3600)
    scrape = Scrape(server)
    assert [scrape(name, task="mark") for name in ("backlog_jobs", "unserved_jobs")] == [1, 1]
    assert 100 <= scrape("oldest_overdue_seconds", task="mark") < 160
    assert scrape("jobs", task="mark", state="scheduled") == 2

    workers = [site.worker(app=WORKS) for _ in range(2)]
    eventually(lambda: Scrape(server)("workers", state="working") == 2)
    # Each worker has two threads for these, so both must take part.
    site.add_many([("gate", {"name": "open"}, {})] * 4)
    eventually(lambda: Scrape(server)("stage_busy_workers", task="gate") > 3.5)
    assert Scrape(server)("stage_workers", task="gate") == 4
    (site.folder / "open").touch()
    site.add_many([("mark", {}, {})] * 300 + [("explode", {"message": "no"}, {})])
    server.post("/v1/jobs", {"task": "stumble", "payload": {"times": 2}})
    eventually(lambda: site.jobs.count(state="done") == 306 and site.jobs.count(state="failed"))
    assert [worker.stop() for worker in workers] == [0, 0]

    scrape = Scrape(server)
    outcomes = [scrape("attempts_total", outcome=each) for each in ("done", "retry", "failed")]
    assert outcomes == [306, 2, 1]
    assert scrape("lateness_seconds_count") == scrape("lateness_seconds_bucket", le="+Inf") == 309
    within = [scrape("lateness_seconds_bucket", task="mark", le=le) for le in ("100.0", "250.0")]
    assert within == [300, 301] and scrape("lateness_seconds_sum", task="mark") > 100
    assert scrape("backlog_jobs") == scrape("oldest_overdue_seconds") == scrape("workers") == 0


def test_callers_cannot_add_series_through_webhooks(site, receiver):
    server, hooks = site.serve("--allow-host", "127.0.0.1"), receiver()
    before = len(Scrape(server).samples)
    urls = [hooks.url] * 20 + [f"http://127.0.0.1:{free_port()}/" for _ in range(5)]
    jobs = [{"task": f"t{number}", "url": url, "attempts": 1} for number, url in enumerate(urls)]
    assert server.post("/v1/jobs", jobs).status == 201
    eventually(lambda: Scrape(server)("attempts_total", task="(webhook)") == 25)
    scrape = Scrape(server)
    assert [scrape("webhook_deliveries_total", result=r) for r in ("2xx", "unreachable")] == [20, 5]
    assert len(scrape.samples) == before


def freeze(process):
    process.suspend()
    threads = [psutil.Process(thread.id) for thread in process.threads()]
    eventually(lambda: all(thread.status() == psutil.STATUS_STOPPED for thread in threads))


def test_health_follows_this_servers_own_worker(site):
    server, other = site.serve("--lease", "1"), site.serve()
    assert server.get("/healthz").status == 200
    with site.between_writes():
        freeze(server.child("worker"))
    eventually(lambda: server.get("/healthz").status == 503)
    assert server.get("/healthz").json["code"] == "worker_stuck"
    assert other.get("/healthz").status == 200
    server.child("worker").send_signal(signal.SIGCONT)
    eventually(lambda: server.get("/healthz").status == 200)


def test_with_json_logs_every_line_is_an_object(site):
    server = site.serve("--log-format", "json")
    site.add("mark", key="a")
    site.add("explode", {"message": "two\nlines"})
    site.settled()
    assert server.stop() == 0
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
    by_task = {line.get("task"): line for line in lines}
    assert by_task["mark"].items() >= {"outcome": "done", "key": "a", "job": 1}.items()
    assert by_task["mark"]["lateness"] >= 0 and "two\nlines" in by_task["explode"]["error"]
    refusal = site.run("worker", "nowhere", "--log-format", "json")
    assert refusal.returncode == 1 and "nowhere" in json.loads(refusal.stderr)["message"]


def test_json_logs_cover_a_handler_in_a_process_of_its_own(site):
    (site.folder / "apart.py").write_text(
        "import logging, betimes\n"
        "app = betimes.App()\n"
        "@app.task(mode='process', workers=1)\n"
        "def grumble(): logging.getLogger('village').warning('cold', extra={'degrees': -3})\n"
    )
    worker = site.worker("--log-format", "json", app="apart:app")
    site.jobs.wait(site.add("grumble").id, timeout=20)
    lines = [json.loads(line) for line in worker.log.splitlines()]
    [own] = [line for line in lines if line["logger"] == "village"]
    assert (own["message"], own["degrees"]) == ("cold", -3)
