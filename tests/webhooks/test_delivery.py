"""Deliveries to receivers that the tests run on loopback."""

import json

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from betimes.intake import Intake, JobRequest
from betimes.webhooks import addresses, delivery
from betimes.worker import feeders
from tests.support import eventually


@pytest.fixture
def hook(receiver):
    return receiver()


@pytest.fixture
def send(app, work, hook):
    """Stores a webhook whatever its address, so that the guard at connection time is what acts."""
    addresses.publish_rules(app.client.store, [hook.host])
    work(app)
    lenient = Intake({}, [addresses.parse_rule("127.0.0.0/8")])

    def send(url=hook.url, **fields):
        job = lenient.new_job(JobRequest("build", url, **fields), app.client.now())
        return app.client.commits.add([job])[0].record.id

    return send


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
    assert len(hook.deliveries) == 2
    for each in hook.deliveries:
        assert verifies(secret, each) and each.path == "/hook?a=1"
        assert each.headers["webhook-id"] == f"msg_{store}_{job['id']}"
        assert each.json == {"type": "pay", "timestamp": job["due_at"], "data": {"sum": 0.1}}
        assert b"0.10000000000000000001" in each.body and "cookie" not in each.headers
    assert secret not in server.log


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


def test_a_plain_worker_follows_the_servers_list_of_hosts(site, hook):
    site.worker()
    server = site.serve("--no-worker", env={"BETIMES_ALLOW_HOST": f"a.internal,{hook.host}"})
    job = server.post("/v1/jobs", {"url": hook.url}).json
    assert site.jobs.wait(job["id"], timeout=20).state == "done"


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


def test_withdrawing_a_host_closes_the_connections_to_it(app, send, hook):
    assert app.jobs.wait(send(), timeout=20).state == "done"
    addresses.publish_rules(app.client.store, [])
    assert f"--allow-host {hook.host}" in app.jobs.wait(send(), timeout=20).error
    assert len(hook.deliveries) == 1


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
    assert delivery.TIMEOUT == 15
    monkeypatch.setattr(delivery, "TIMEOUT", 0.2)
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


@pytest.mark.parametrize("answer", [b"", b"not http\r\n\r\n"])
def test_credentials_are_sent_but_never_shown(app, send, hook, caplog, answer):
    hook.script = [lambda handler: handler.wfile.write(answer)]
    job = app.jobs.wait(send(f"http://me:hunter2@{hook.host}/?k=v", attempts=1), timeout=20)
    assert hook.deliveries[0].headers["authorization"] == "Basic bWU6aHVudGVyMg=="
    assert (job.state, job.url) == ("failed", f"http://***@{hook.host}/?k=v")
    eventually(lambda: "failed for good" in caplog.text)
    assert "hunter2" not in job.error + caplog.text


def test_more_origins_than_are_kept_open_are_all_served(app, send, receiver, monkeypatch):
    monkeypatch.setattr(feeders, "MOST_PASSING", 2)
    hooks = [receiver() for _ in range(6)]
    addresses.publish_rules(app.client.store, [hook.host for hook in hooks])
    ids = [send(hook.url, delay=0.1) for hook in hooks * 2]
    assert {app.jobs.wait(id, timeout=20).state for id in ids} == {"done"}
    assert [len(hook.deliveries) for hook in hooks] == [2] * 6
