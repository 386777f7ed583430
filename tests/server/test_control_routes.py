"""Lanes, controls on many jobs, and holds, over HTTP."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from betimes import App, StoreBusy
from betimes.operations.requests import http_router
from betimes.server.accept import Acceptor
from tests.support import eventually
from tests.support.connections import connect, sql
from tests.support.site import on_both_stores


@on_both_stores
def test_lanes_many_controls_and_holds_over_http(site):
    server = site.serve()

    def post(path, body=None, name=None):
        answer = server.post(f"/v1/{path}", body, headers=name and {"Idempotency-Key": name})
        return answer.json if answer.status < 400 else (answer.status, answer.json["detail"])

    hold = post("hold", name="hold")
    assert server.get("/v1/holds").json == {"holds": [hold]} and hold["task"] is None
    assert server.get("/?operate=mark&delay=0&lane=a&tag=second").json["lane"] == "a"
    first = {"task": "mark", "lane": "a", "at": "2020-01-01T00:00:00Z", "payload": {"tag": "first"}}
    post("jobs", [first, *[{"task": "mark", "delay": 900, "lane": "b"}] * 600])
    assert len(server.get("/v1/jobs?lane=a").json["jobs"]) == 2

    due, shift = site.jobs.get(3).due_at, {"where": {"lane": "b"}, "shift": "1m"}
    assert [post("jobs/reschedule", shift, "shift") for _ in range(2)] == [{"count": 600}] * 2
    assert (site.jobs.get(3).due_at - due).total_seconds() == 60
    assert post("jobs/pause", {"where": {"lane": "b"}}) == {"count": 600}
    for where, reason in [({}, "choose them"), ({"lane": None}, "lane"), ({"id": 1}, "`id`")]:
        status, detail = post("jobs/cancel", {"where": where})
        assert status == 400 and reason in detail
    assert post("hold", {"task": "mrak"})[0] == 400 and site.events() == []

    assert post("release", {"shift": True}, "release") == {"count": 2}
    assert post("hold", name="hold") == hold
    eventually(lambda: len(site.events()) == 2)
    assert [event["tag"] for event in site.events()] == ["first", "second"]
    assert post("jobs/delete", {"where": {"state": "paused"}}) == {"count": 600}


def test_a_request_whose_key_a_transaction_has_locked_waits_by_itself(site, url):
    server = site.serve("--no-worker", "--db", url)
    task = App(url).task(name="mark")(lambda: None)
    with ThreadPoolExecutor() as pool, closing(connect(url)) as connection:
        task.using(key="k", connection=connection).enqueue()
        rival = pool.submit(server.get, "/?operate=mark&delay=1&key=k")
        eventually(lambda: sql(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        assert {server.get(f"/?operate=mark&delay=1&key={n}").status for n in range(9)} == {200}
        connection.rollback()
        assert rival.result().status == 200


def test_requests_that_share_a_commit_wait_for_a_silent_store_only_once(app):
    def silent():
        raise StoreBusy("it did not answer in time")

    app.task(name="known")(lambda: None)
    acceptor = Acceptor(
        app.client, replace(http_router(app.client, app.tasks.values()), live_tasks=silent)
    )

    async def post():
        calls = [acceptor.json(b'{"task": "%s"}' % name, None) for name in (b"known", b"other")]
        return await asyncio.gather(*calls, return_exceptions=True)

    assert list(map(type, asyncio.run(post()))) == [StoreBusy] * 2 and app.jobs.count() == 0
