"""Where a webhook may go: by its server's rules, and by the store's list."""

import json

import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

from betimes.asgi import Api
from betimes.cli import main
from betimes.store.apply import update_setting
from tests.support import eventually
from tests.support.site import on_both_stores


def run(app, *arguments, status=0):
    result = CliRunner().invoke(main, [*arguments, "--db", str(app.db)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def listed(app):
    return json.loads(run(app, "hosts", "list", "--json"))


def mounted(app, *allow_hosts):
    api = Api(app, token="sesame", allow_hosts=allow_hosts)
    client = TestClient(api, headers={"Authorization": "Bearer sesame"})
    return lambda url, **fields: client.post("/v1/jobs", json={"url": url, **fields})


def outcome(app, id):
    job = app.jobs.wait(id, timeout=20)
    return job.error if job.state == "failed" else job.state


@on_both_stores
def test_a_servers_start_changes_nothing_for_other_servers_or_their_jobs(site, receiver):
    near, far = receiver(), receiver()
    first = site.serve("--no-worker", env={"BETIMES_ALLOW_HOST": f"a.internal,{near.host}"})
    before = first.post("/v1/jobs", {"url": near.url}).json["id"]
    second = site.serve("--no-worker", "--allow-host", far.host)
    assert mounted(site.app)(near.url).status_code == 400
    assert first.post("/v1/jobs", {"url": far.url}).status == 400
    assert second.post("/v1/jobs", {"url": near.url}).status == 400
    after = first.post("/v1/jobs", {"url": near.url}).json["id"]
    first.stop()
    site.worker()
    assert [outcome(site.app, id) for id in (before, after)] == ["done", "done"]
    assert listed(site.app) == {"allowed": [], "withdrawn": []}


def test_a_job_cannot_borrow_the_connection_or_the_rules_of_another(app, send, receiver):
    private = receiver()
    url = f"http://localhost:{private.server_port}/"
    assert outcome(app, send(url, private.host)) == "done"
    for rules in (None, "10.0.0.0/8"):
        assert f"`betimes hosts allow localhost:{private.server_port}`" in outcome(
            app, send(url, rules)
        )
    assert outcome(app, send(url, private.host)) == "done"
    assert len(private.deliveries) == 2


def test_the_list_that_an_earlier_release_stored_goes_on_until_it_is_forgotten(app, send, receiver):
    private = receiver()
    update_setting(app.client.store, "allow_hosts", lambda _: f"A.Internal {private.host}")
    assert outcome(app, mounted(app)(private.url).json()["id"]) == "done"
    assert run(app, "hosts", "forget", private.host).split() == ["allowed", "a.internal"]
    assert "private address" in outcome(app, send(private.url))


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"])
def test_a_withdrawal_stops_accepted_jobs_and_open_connections(either, work, hook, name):
    app, url = either, f"http://{name}:{hook.server_port}/"
    work(app)
    post = mounted(app, "127.0.0.0/8")
    waiting = post(url, delay=3600).json()["id"]
    assert outcome(app, post(url).json()["id"]) == "done"

    run(app, "hosts", "withdraw", hook.host)
    app.jobs.reschedule(waiting, delay=0)
    assert f"withdrawn; to undo that, run `betimes hosts forget {hook.host}`" in outcome(
        app, waiting
    )
    assert "withdrawn" in eventually(lambda: post(url, delay=3600).json().get("detail"))
    assert len(hook.deliveries) == 1

    run(app, "hosts", "allow", hook.host)
    assert post(url, delay=3600).status_code == 201
    app.jobs.retry(waiting)
    assert outcome(app, waiting) == "done"


def test_a_withdrawal_beats_forward_and_outlasts_a_restart(site, hook):
    options = ("--forward", hook.url, "--allow-host", hook.host)
    server = site.serve(*options, "--no-worker", app=None)
    id = server.get("/?operate=a&delay=0").json["id"]
    run(site.app, "hosts", "withdraw", "127.0.0.1")
    server.stop()
    server = site.serve(*options, app=None)
    assert "withdrawn" in outcome(site.app, id) and hook.connections == 0
    assert "withdrawn" in server.get("/?operate=a&delay=0").json["detail"]
    assert f"webhooks to {hook.host} have been withdrawn" in server.log
    run(site.app, "hosts", "forget", "127.0.0.1")
    assert outcome(site.app, server.get("/?operate=a&delay=0").json["id"]) == "done"


def test_the_command_line_adds_webhooks_by_the_stores_list(app, work, hook):
    work(app)
    add = ("jobs", "add", "ping", "--url", hook.url, "--json")
    assert f"`betimes hosts allow {hook.host}`" in run(app, *add, status=1)
    run(app, "hosts", "allow", hook.host)
    assert outcome(app, json.loads(run(app, *add))["id"]) == "done"


def test_a_change_that_would_have_no_effect_is_refused_whole(either):
    run(either, "migrate")
    run(either, "hosts", "withdraw", "10.0.0.0/8", "b.internal")
    for part in ("10.0.0.5:80", "10.1.0.0/16", "b.internal:80"):
        assert "hosts forget" in run(either, "hosts", "allow", "a.internal", part, status=1)
    assert "not in the store's list" in run(either, "hosts", "forget", "10.0.0.5", status=1)
    assert "is not HOST" in run(either, "hosts", "withdraw", "http://a.internal/", status=2)
    assert "empty" in run(either, "hosts", "withdraw", "", status=2)
    assert listed(either) == {"allowed": [], "withdrawn": ["10.0.0.0/8", "b.internal"]}


def test_one_host_is_not_taken_for_a_list_of_letters(app):
    with pytest.raises(TypeError, match="takes a list"):
        Api(app, token="sesame", allow_hosts="intranet")
