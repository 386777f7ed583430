"""The dashboard's forms as they reach a server: sent twice, sent late, and on both stores."""

import html
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode

import pytest
from starlette.testclient import TestClient

from betimes.asgi import Api
from betimes.model.clock import SECOND
from betimes.server.ui import pages
from betimes.store import ClaimRequest, Outcome
from tests.support.metrics import Scrape
from tests.support.site import Site


@pytest.fixture
def nodes(tmp_path, db):
    """Two servers on one store, and no worker: the test says how each attempt ends."""
    with Site(tmp_path, db if "://" in db else None) as site:
        site.nodes = [site.serve("--no-worker", "--allow-host", "127.0.0.1") for _ in range(2)]
        yield site


def read(site, path):
    answer = site.nodes[0].get(path)
    assert answer.status == 200
    return answer.body.decode()


def form(page, button):
    """The hidden fields of the form that has the button."""
    [found] = [text for text in re.findall(r"<form.*?</form>", page, re.S) if f">{button}<" in text]
    fields = re.findall(r'name="(\w+)" type="hidden" value="([^"]*)"', found)
    return {name: html.unescape(value) for name, value in fields}


def send_to_each(site, path, fields, headers=None):
    """At the same time. Returns the page to which all of them lead."""
    with ThreadPoolExecutor() as pool:
        answers = pool.map(
            lambda node: node.post(path, urlencode(fields), headers=headers), site.nodes * 2
        )
    [(status, location)] = {(each.status, each.headers["location"]) for each in answers}
    assert status == 303
    return read(site, "/" + location.lstrip("./"))


def end_attempts(app, queue, kind, error="OSError: down"):
    store = app.client.store
    worker = store.join(60 * SECOND, [], lambda: None)
    [claims] = store.claim(worker, [ClaimRequest(queue, 1000, 0)], store.now())
    now = store.now()
    ends = [Outcome(c, kind, now, now, error=error, retry_at=now + 3600 * SECOND) for c in claims]
    assert store.complete(ends) == len(claims) > 0
    store.leave(worker)


def link(page, row, text):
    """The address of a link in the first table row that mentions `row`."""
    found = next(each for each in re.findall(r"<tr.*?</tr>", page, re.S) if row in each)
    return "/" + html.unescape(re.findall(rf'href="([^"]*)">{text}</a>', found)[-1])


def listed(page):
    return sorted(map(int, re.findall(r'/jobs/(\d+)">', page)))


def test_a_form_that_reaches_two_nodes_takes_effect_once(nodes):
    job = nodes.add("mark", delay=3600)
    path, shift = f"/ui/jobs/{job.id}", {"action": "reschedule", "when": "+10m"}

    def moved():
        return (nodes.jobs.get(job.id).due_at - job.due_at).total_seconds()

    for times in (1, 2):
        page = send_to_each(nodes, path, form(read(nodes, path), "Reschedule") | shift)
        assert moved() == 600 * times and "The job was rescheduled." in page
    # A script has no form to read, but nginx names each request.
    send_to_each(nodes, path, shift, {"Idempotency-Key": "from-nginx"})
    assert moved() == 1800
    fields = form(read(nodes, path), "Cancel")
    for action, state in (("pause", "paused"), ("cancel", "cancelled")):
        send_to_each(nodes, path, fields | {"action": action})
        assert nodes.jobs.get(job.id).state == state


def test_retry_all_takes_once_the_jobs_that_its_list_matched(nodes):
    def hooks(port, count):
        job = {"task": "mark", "url": f"http://127.0.0.1:{port}/"}
        return [nodes.nodes[0].post("/v1/jobs", job).json["id"] for _ in range(count)]

    ours, theirs, own_task = hooks(1, 3), hooks(2, 2), nodes.add("mark").id
    for queue in ("url:http://127.0.0.1:1", "url:http://127.0.0.1:2", "task:mark"):
        end_attempts(nodes.app, queue, "failed")
    overview = read(nodes, "/ui")
    assert listed(read(nodes, link(overview, ">mark<", "1"))) == [own_task]
    page = read(nodes, link(overview, "127.0.0.1:1", "3"))
    assert listed(page) == ours
    fields = form(page, "Retry all 3")

    later = hooks(1, 1)
    end_attempts(nodes.app, "url:http://127.0.0.1:1", "failed")
    assert "Retried 3 jobs" in send_to_each(nodes, "/ui/retry", fields)
    assert {job.id for job in nodes.jobs.list(state="failed")} == {*theirs, own_task, *later}
    end_attempts(nodes.app, "url:http://127.0.0.1:1", "failed")
    assert "Retried 3 jobs" in send_to_each(nodes, "/ui/retry", fields)
    assert nodes.jobs.count(state="scheduled") == 0


def test_a_long_list_is_counted_on_request_before_it_can_be_retried(app, monkeypatch):
    monkeypatch.setattr(pages, "MAX_COUNTED", 3)
    task = app.task(name="mark")(lambda: None)
    app.enqueue_many(task.prepare() for _ in range(5))
    end_attempts(app, "task:mark", "failed")
    with closing(TestClient(Api(app, token="t"), headers={"Authorization": "Bearer t"})) as client:
        page = client.get("/ui/jobs?state=failed").text
        assert "At least 3 jobs match" in page and "Retry all" not in page
        page = client.get(html.unescape(re.search(r'href="..(.*?)">Count them', page)[1])).text
        assert "Retried 5 jobs" in client.post("/ui/retry", data=form(page, "Retry all 5")).text


def test_jobs_between_retries_are_shown_by_error_and_can_be_run_now(nodes):
    def erring(task, *errors):
        ids = []
        for error in errors:
            ids.append(nodes.add(task).id)
            end_attempts(nodes.app, f"task:{task}", "retry", f"{error}\n\nTraceback of {ids}")
        return ids

    down = erring("mark", *["OSError: down"] * 3)
    missing = erring("mark", *(f"KeyError: 'user {n}'" for n in range(5)))
    other = erring("single", "OSError: down", "OSError: download cut", "OSError: full\tdisk")
    timer, due_at = nodes.add("mark", delay=3600), nodes.jobs.get(down[0]).due_at
    overview = read(nodes, "/ui")
    assert listed(read(nodes, link(overview, "KeyError", "5"))) == missing
    assert listed(read(nodes, "/ui/jobs?state=retrying")) == down + missing + other
    assert listed(read(nodes, link(overview, "OSError: down…", "2"))) == other[:2]
    assert listed(read(nodes, link(overview, "OSError: full", "1"))) == other[2:]
    page = read(nodes, link(overview, "OSError: down<", "3"))
    assert listed(page) == down

    assert "Made 3 jobs due" in send_to_each(nodes, "/ui/retry", form(page, "Run all 3 now"))
    assert sorted(job.id for job in nodes.jobs.list() if not job.remaining) == down
    assert Scrape(nodes.nodes[0])("retrying_jobs", task="mark") == 8
    job = nodes.jobs.get(down[0])
    assert (job.attempt, job.due_at) == (1, due_at) and nodes.jobs.get(timer.id).remaining > 3000


def test_a_job_that_was_paused_late_shows_its_arrears(still, time):
    job = still.task(name="mark")(lambda: None).enqueue()
    time.advance(90)
    still.jobs.pause(job.id)
    with closing(
        TestClient(Api(still, token="t"), headers={"Authorization": "Bearer t"})
    ) as client:
        assert "1m 30s overdue" in client.get(f"/ui/jobs/{job.id}").text
