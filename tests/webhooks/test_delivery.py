"""Deliveries to receivers that the tests run on loopback."""

import json

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from betimes.webhooks import delivery
from betimes.worker import queue_runners
from tests.support import eventually
from tests.support.site import VILLAGE


def first_error(app, id):
    eventually(lambda: app.jobs.get(id).error)
    return app.jobs.get(id)


def verifies(secret, delivery):
    try:
        return Webhook(secret).verify(delivery.body, delivery.headers) == delivery.json
    except WebhookVerificationError:
        return False


def test_a_webhook_is_signed_and_keeps_its_id_across_retries(site, hook):
    hook.script = [(500, {"set-cookie": "a=b"})]
    server = site.serve("--allow-host", hook.host, app=None)
    body = (
        f'{{"task": "pay", "url": "{hook.url}?a=1", "payload": {{"sum": 0.10000000000000000001}}}}'
    )
    job = server.post("/v1/jobs", body).json
    done = site.jobs.wait(job["id"], timeout=20)
    assert (done.state, done.attempt, done.result) == ("done", 2, {"status": 204})

    secret, store = site.run("secret").stdout.strip(), server.get("/healthz").json["store"]
    stamp = site.app.client.store.get(job["id"]).created_at
    assert len(hook.deliveries) == 2
    for each in hook.deliveries:
        assert verifies(secret, each) and each.path == "/hook?a=1"
        assert each.headers["webhook-id"] == f"msg_{store}_{job['id']}_{stamp}"
        assert each.json == {"type": "pay", "timestamp": job["due_at"], "data": {"sum": 0.1}}
        assert b"0.10000000000000000001" in each.body and "cookie" not in each.headers
    assert secret not in server.log


def test_a_restored_backup_repeats_the_ids_of_its_own_jobs_and_of_no_others(site, hook):
    def deliver(server, *tasks):
        for task in tasks:
            server.get(f"/?operate={task}&delay=0")
        assert site.run("worker", VILLAGE, "--drain").returncode == 0

    server = site.serve("--forward", hook.url, "--no-worker", app=None)
    server.get("/?operate=saved&delay=0")
    assert site.run("backup", "copy.db").returncode == 0
    deliver(server, "lost")
    server.stop()
    for path in site.folder.glob("betimes.db-[ws]*[lm]"):
        path.unlink()
    (site.folder / "copy.db").replace(site.db)
    deliver(site.serve("--forward", hook.url, "--no-worker", app=None), "new")

    assert [job.task for job in site.jobs.list()] == ["new", "saved"]
    assert site.jobs.get(2).task == "new" and len(hook.deliveries) == 4
    unique = {each.headers["webhook-id"]: each.json["type"] for each in hook.deliveries}
    assert sorted(unique.values()) == ["lost", "new", "saved"]


def test_during_a_rotation_both_secrets_verify(site, hook):
    server = site.serve("--forward", hook.url, app=None)

    def accepted_by(*secrets):
        site.jobs.wait(server.get("/?operate=a&delay=0").json["id"], timeout=20)
        return [verifies(secret, hook.deliveries[-1]) for secret in secrets]

    old = site.run("secret").stdout.strip()
    assert accepted_by(old) == [True]
    new = site.run("secret", "--rotate").stdout.strip()
    assert site.run("secret").stdout.strip() == new != old
    assert accepted_by(old, new) == [True, True]
    newest = site.run("secret", "--rotate", "--overlap", "0").stdout.strip()
    assert accepted_by(old, new, newest) == [False, False, True]


def test_the_route_is_fixed_when_a_job_is_accepted(site, receiver):
    first, second = receiver(), receiver()
    server = site.serve("--forward", first.url, "--no-worker")
    queries = ["operate=harvest&field=3&crop=a&crop=b", "operate=mark"]
    ids = [server.get(f"/?delay=0&{query}").json["id"] for query in queries]
    assert server.get("/?delay=0&operate=internal").status == 400
    server.stop()
    site.serve("--forward", second.url, "--no-worker")
    site.worker()
    assert [site.jobs.wait(id, timeout=20).state for id in ids] == ["done", "done"]
    assert [each.json["data"] for each in first.deliveries] == [{"field": "3", "crop": ["a", "b"]}]
    assert [event["id"] for event in site.events()] == ids[1:]
    assert not second.deliveries


def test_forward_to_standard_output(site):
    server = site.serve("--forward", "-", app=None)
    job = server.post("/v1/jobs", '{"task": "say", "payload": {\n"text": "a\\nb"\n}}').json
    site.jobs.wait(job["id"], timeout=20)
    [line] = server.out.splitlines()
    shared = {name: job[name] for name in ("id", "task", "key", "payload", "due_at")}
    assert json.loads(line) == shared | {"attempt": 1}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "127.1"])
def test_an_address_that_was_not_named_is_never_connected_to(app, send, receiver, host):
    unnamed = receiver()
    job = app.jobs.wait(send(f"http://{host}:{unnamed.server_port}/"), timeout=20)
    assert (job.state, job.attempt, unnamed.connections) == ("failed", 1, 0)


def test_a_name_that_leads_to_a_named_address_is_delivered(app, send, hook):
    assert app.jobs.wait(send(f"http://localhost:{hook.server_port}/"), 20).state == "done"


@pytest.mark.parametrize(
    "target",
    [
        "/a?sig=a%2Fb%3d%7E&next=https%3A%2F%2Fa.example%2F%3Fb%3D1",
        "/%7Euser/a%2fb%40c;d=%41",
        "//a/../b/./c",
        "/a?list[]=1|2&plus=a+b%20c&odd=100%&&",
        "/a?",
    ],
)
def test_a_url_arrives_as_it_was_written(app, send, hook, target):
    lines = []
    hook.script = [lambda handler: lines.append(handler.requestline)]
    app.jobs.wait(send(f"http://{hook.host}{target}#fragment", attempts=1), timeout=20)
    assert lines == [f"POST {target} HTTP/1.1"]


@pytest.mark.parametrize(
    ("written", "sent"),
    [("", "/"), ("?a=%2F", "/?a=%2F"), ('/ü?a="é"%2F', "/%C3%BC?a=%22%C3%A9%22%2F")],
)
def test_only_what_a_request_cannot_hold_is_encoded(app, send, hook, written, sent):
    app.jobs.wait(send(f"http://{hook.host}{written}"), timeout=20)
    assert [each.path for each in hook.deliveries] == [sent]


ODD_ENDINGS = {
    "a long header": b"content-security-policy: " + b"x" * 100_000 + b"\r\n\r\n",
    "many headers": b"set-cookie: a=b\r\n" * 140 + b"\r\n",
    "a malformed header": b"Warning in line 3\r\n\r\n",
    "two lengths": b"content-length: 1\r\ncontent-length: 2\r\n\r\nok",
    "a broken chunk": b"transfer-encoding: chunked\r\n\r\nok\r\n",
    "more body than declared": b"content-length: 1\r\n\r\nokay\r\n",
    "a hang-up among the headers": b"server: x",
}


@pytest.mark.parametrize("ending", ODD_ENDINGS)
def test_the_status_counts_whatever_follows_it(app, send, hook, ending):
    def outcome(start):
        hook.script = [lambda handler: handler.wfile.write(start + ODD_ENDINGS[ending])]
        id = send()
        eventually(lambda: (job := app.jobs.get(id)).error or job.finished_at)
        return app.jobs.get(id)

    # This one leaves a connection open, and its status must not be taken for the next one's.
    assert app.jobs.wait(send(), timeout=20).result == {"status": 204}
    assert outcome(b"HTTP/1.1 200 OK\r\n").result == {"status": 200}
    hints = b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n"
    assert outcome(hints + b"HTTP/1.1 202 Accepted\r\n").result == {"status": 202}
    assert outcome(b"HTTP/1.1 410 Gone\r\n").state == "failed"
    busy = outcome(b"HTTP/1.1 429 Busy\r\nRetry-After: 600\r\n")
    assert "answered 429" in busy.error and 580 < busy.remaining <= 600


@pytest.mark.parametrize(
    "answer", [b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 20", b"200 OK\r\n"]
)
def test_an_answer_without_a_final_status_is_no_success(app, send, hook, answer):
    hook.script = [lambda handler: handler.wfile.write(answer)]
    assert app.jobs.wait(send(attempts=1), timeout=20).state == "failed"


def test_a_redirect_is_not_followed(app, send, hook):
    hook.script = [(307, {"location": "/elsewhere"})]
    assert "answered 307" in app.jobs.wait(send(attempts=1), timeout=20).error
    assert [each.path for each in hook.deliveries] == ["/hook"]


def test_410_stops_the_retries(app, send, hook):
    hook.script = [(410, {})]
    job = app.jobs.wait(send(), timeout=20)
    assert (job.state, job.attempt) == ("failed", 1)


def test_retry_after_is_honoured(app, send, hook):
    hook.script = [(429, {"retry-after": "600"})]
    assert 580 < first_error(app, send()).remaining <= 600


def test_a_silent_host_times_out(app, send, hook, monkeypatch):
    assert delivery.TIMEOUT_SECONDS == 15
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 0.2)
    hook.awake.clear()
    job = first_error(app, send())
    assert job.finished_at is None and "did not answer within 0.2 s" in job.error


@pytest.mark.parametrize(("status", "state"), [(200, "done"), (500, "failed")])
def test_an_endless_response_is_cut_off(app, send, hook, status, state):
    sent = []

    def flood(handler):
        handler.wfile.write(b"HTTP/1.1 %d X\r\n\r\n" % status)
        while len(sent) < 2000:
            sent.append(handler.wfile.write(b"x" * 65536))

    hook.script = [flood]
    job = app.jobs.wait(send(attempts=1), timeout=20)
    assert job.state == state and len(job.error or "") < 300 and len(sent) < 1000


def test_more_origins_than_are_kept_open_are_all_served(app, send, receiver, monkeypatch):
    monkeypatch.setattr(queue_runners, "MAX_ORIGINS", 2)
    hooks = [receiver() for _ in range(6)]
    ids = [send(hook.url, hook.host, delay=0.1) for hook in hooks * 2]
    assert {app.jobs.wait(id, timeout=20).state for id in ids} == {"done"}
    assert [len(hook.deliveries) for hook in hooks] == [2] * 6
