"""Signing in to the dashboard and the counter, and out again."""

import re
import time
from urllib.parse import urlencode

from betimes.counter.access import StoredSessions
from betimes.counter.database import Database
from betimes.operations.sessions import DashboardSessions
from betimes.web.access import MAX_COOKIES
from tests.counter.support import Counter
from tests.support.browser import chromium
from tests.support.site import Site, on_both_stores


def sign_in(server, path, token="sesame"):
    answer = server.post(path, urlencode({"token": token}))
    return {"Cookie": answer.headers["set-cookie"].partition(";")[0]}


@on_both_stores
def test_signing_out_of_the_dashboard_ends_that_cookie_on_every_node(site):
    first, second = (site.serve("--token", "sesame", "--no-worker", app=None) for _ in range(2))
    mine, other = sign_in(first, "/ui/sign-in"), sign_in(first, "/ui/sign-in")
    page = second.get("/ui/jobs", headers=mine).body.decode()
    form = urlencode({"proof": re.search(r'"proof"[^>]* value="(\w+)', page)[1]})
    for node in (second, first):
        assert node.post("/ui/sign-out", form, headers=mine).status == 303
    for node in (first, second):
        assert node.get("/ui/jobs", headers=mine).status == 401
        assert node.get("/ui/jobs", headers=other).status == 200


@on_both_stores
def test_signing_out_of_the_counter_ends_that_cookie_even_after_a_restart(site):
    counter = Counter(site)
    counter.run("add-site", "example.com")
    server = counter.serve()
    mine, other = sign_in(server, "/sites"), sign_in(server, "/sites")
    assert server.get("/sites/example.com", headers=mine).status == 200
    server.post("/sites", "out=1", headers=mine)
    server.kill()
    server = counter.serve()
    for path in ("/sites", "/sites/example.com", "/sites/example.com/day.json"):
        assert server.get(path, headers=mine).status == 401
        assert server.get(path, headers=other).status == 200


def test_two_dashboards_on_one_host_keep_their_own_sessions(tmp_path):
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    with Site(tmp_path / "a") as a, Site(tmp_path / "b") as b, chromium() as page:
        servers = [site.serve("--token", "sesame", "--no-worker", app=None) for site in (a, b)]
        homes = [f"http://127.0.0.1:{server.port}/ui" for server in servers]
        leftovers = [
            {"name": f"betimes_{n:08x}", "value": f"{n}.x.x", "url": f"{homes[0]}/"}
            for n in range(MAX_COOKIES + 5)
        ]
        page.context.add_cookies(leftovers)
        for home in homes:
            assert page.goto(home).status == 401
            page.goto(f"{home}/jobs")
            page.get_by_label("Token").fill("sesame")
            with page.expect_navigation():
                page.get_by_role("button", name="Sign in").click()
        assert [page.goto(home).status for home in homes] == [200, 200]
        assert len(page.context.cookies()) == MAX_COOKIES
        with page.expect_navigation():
            page.get_by_role("button", name="Sign out").click()
        assert [page.goto(home).status for home in homes] == [200, 401]


def test_the_dashboards_ended_sessions_leave_the_store(either):
    store, now = either.client.store, int(time.time())
    sessions = DashboardSessions(either.client)
    for id, until in {"expired": now - 5, "signed out": now + 60, "live": now + 60}.items():
        sessions.add(id, until)
    sessions.remove("signed out")
    assert store.prune(10).count == 2 and sessions.has("live")


def test_the_counters_expired_sessions_leave_the_store(either):
    sessions = StoredSessions(Database(either))
    sessions.add("expired", int(time.time()) - 5)
    for id in ("live", "newer"):
        sessions.add(id, int(time.time()) + 60)
    assert [sessions.has(id) for id in ("expired", "live", "newer")] == [False, True, True]
