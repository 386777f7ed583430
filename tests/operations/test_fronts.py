"""Python, HTTP, the dashboard and the command line do the same things, and refuse the same."""

import asyncio
import codecs
import html
import json
import re
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

import betimes
from betimes import BetimesError
from betimes.asgi import Api
from betimes.cli import main
from betimes.model.clock import SECOND
from betimes.store import ClaimRequest, Outcome


@pytest.fixture
def build(either):
    return either.task(name="build")(lambda: None).using(delay=600)


@pytest.fixture
def http(either):
    api = Api(either, token="t", allow_hosts=["127.0.0.1"])
    return TestClient(api, headers={"authorization": "Bearer t"}, follow_redirects=False)


@pytest.fixture
def fronts(either, http):
    """Each applies a control to one job, and returns the refusal if there is one."""

    def python(call):
        try:
            call()
        except BetimesError as error:
            return str(error)

    def api(verb, body, headers=None):
        answer = http.post(f"/v1/jobs/{verb}", json=body, headers=headers)
        return answer.json().get("detail")

    def command(verb, id, **timing):
        options = [f"--{name}={value}" for name, value in timing.items()]
        result = CliRunner().invoke(main, ["jobs", verb, str(id), *options, "--db", either.db])
        return result.stderr.removeprefix("Error: ").strip() if result.exit_code else None

    def dashboard(verb, id, shift=0):
        answer = http.post(f"/ui/jobs/{id}", data={"action": verb, "when": f"{shift:+}"})
        if answer.status_code != 303:
            text = html.unescape(re.search(r'role="alert">([^<]+)<', answer.text)[1])
            return text[0].lower() + text[1:].removesuffix(".")

    return [
        lambda verb, id, **t: python(lambda: getattr(either.jobs, verb)(id, **t)),
        lambda verb, id, **t: python(lambda: asyncio.run(getattr(either.ajobs, verb)(id, **t))),
        lambda verb, id, **t: api(verb, {"id": id, **t}),
        lambda verb, id, **t: api(verb, {"id": id, **t}, {"idempotency-key": uuid.uuid4().hex}),
        command,
        dashboard,
    ]


def test_every_front_controls_a_job_alike(either, build, fronts):
    for control in fronts:
        job = build.enqueue()
        assert control("reschedule", job.id, shift=-60) is None
        assert (job.due_at - either.jobs.get(job.id).due_at).total_seconds() == 60
        for verb, state in [("pause", "paused"), ("resume", "scheduled"), ("cancel", "cancelled")]:
            assert control(verb, job.id) is None and either.jobs.get(job.id).state == state
        assert control("retry", job.id) == f"cannot retry job {job.id}: it is cancelled, not failed"
        assert control("pause", 999) == "no job has the id 999"


@pytest.mark.parametrize(
    ("path", "body"),
    [("hold", None), ("release", None), ("jobs/pause", {"where": {}})],
)
def test_a_control_refuses_a_query_and_does_not_act_on_everything(either, build, http, path, body):
    job = build.enqueue()
    if path == "release":
        either.hold()
    held = either.holds()
    answer = http.post(f"/v1/{path}?task=mail", json=body)
    assert answer.status_code == 400 and "not in the query" in answer.json()["detail"]
    assert either.holds() == held and either.jobs.get(job.id).state == "scheduled"


def test_every_json_body_may_begin_with_a_byte_order_mark(build, http):
    for path, body in [("jobs", {"task": "build"}), ("jobs/pause", {"id": 1}), ("hold", {})]:
        answer = http.post(f"/v1/{path}", content=codecs.BOM_UTF8 + json.dumps(body).encode())
        assert answer.is_success, answer.text


def test_no_front_shows_a_secret_in_an_error_that_was_stored_unmasked(either, http):
    id = http.post("/v1/jobs", json={"url": "http://127.0.0.1/hunter2"}).json()["id"]
    store = either.client.store
    worker, now = store.join(60 * SECOND, [], lambda: None), store.now()
    [[claim]] = store.claim(worker, [ClaimRequest(store.get(id).queue, 1, 0)], now)
    error = "http://127.0.0.1 answered 404 'No /hunter2'"
    store.complete([Outcome(claim, "failed", now, now, error=error)])
    store.leave(worker)
    shown = [http.get(path).text for path in (f"/v1/jobs/{id}", f"/ui/jobs/{id}", "/ui/jobs")]
    shown += [CliRunner().invoke(main, ["jobs", "list", "--db", either.db]).output]
    for text in (*shown, either.jobs.get(id).error):
        assert "No /***" in text and "hunter2" not in text


def test_the_dashboard_explains_a_queue_of_no_known_kind(http):
    answer = http.get("/ui/jobs?queue=build")
    assert answer.status_code == 400 and "queue must start with one of task:" in answer.text


def test_no_front_takes_the_store_from_its_client():
    """The import contract cannot see this way around the operations."""
    root = Path(betimes.__file__).parent
    files = [root / "app.py", root / "operations/jobs.py"]
    files += [file for name in ("server", "cli", "contrib") for file in (root / name).rglob("*.py")]
    assert not [file for file in files if re.search(r"client\.(store|commits)", file.read_text())]
