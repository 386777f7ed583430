"""Servers of their own: crashes, proxies, a browser, and the first start."""

import itertools
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from betimes.counter.addresses import Proxies
from tests.counter.support import FIREFOX, OWNER, Counter, line
from tests.support import eventually
from tests.support.browser import chromium
from tests.support.daemons import free_port
from tests.support.proxies import nginx_with
from tests.support.site import ROOT, on_both_stores


@on_both_stores
def test_every_answered_hit_counts_once_through_kill_9(site, counter):
    counter.run("add-site", "quiet.example")
    server, chance, is_over = counter.serve(port=free_port()), random.Random(0), threading.Event()
    workers = [server, site.worker(app="betimes.counter.tasks")]
    sent, answered = {}, set()

    def visit(client):
        for number in itertools.takewhile(lambda _: not is_over.wait(0.015), range(300)):
            sent[path := f"/{client}/{number}"] = name = (
                "example.com" if client else "quiet.example"
            )
            with suppress(OSError, HTTPException):
                if counter.hit(name, path=path).status == 200:
                    answered.add(path)

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(visit, client) for client in range(6)]
        for role in ("worker", "http", "worker", "worker"):
            goal = len(answered) + chance.randint(50, 150)
            eventually(lambda goal=goal: len(answered) > goal or clients[0].done())
            # Most often while it is folding.
            with suppress(AssertionError):
                eventually(lambda: site.jobs.count(state="running"), timeout=1)
            for each in workers if role == "worker" else [server]:
                eventually(partial(each.child, role)).kill()
        is_over.set()
    counted = counter.report("page") | counter.report("page", "quiet.example")
    assert len(answered) > 100 and answered <= counted.keys() <= sent.keys()
    assert set(counted.values()) == {(1, 1)}


def from_address(source, port, path, **headers):
    connection = HTTPConnection("127.0.0.1", port, source_address=(source, 0))
    connection.request("GET", path, headers={"User-Agent": FIREFOX, **headers})
    status = connection.getresponse().status
    connection.close()
    return status


@pytest.mark.parametrize("is_declared", [True, False])
def test_the_shipped_nginx_counts_each_load_and_an_undeclared_one_is_named(counter, is_declared):
    server = counter.serve(*["--trusted-proxy", "127.0.0.1"] * is_declared)
    text = (ROOT / "deploy/counter.nginx.conf").read_text().replace(":3100", f":{server.port}")
    caching = "proxy_cache all; proxy_cache_valid any 1h; proxy_pass"
    text = "proxy_cache_path cache keys_zone=all:1m;\n" + text.replace("proxy_pass", caching)
    with nginx_with(text, "listen 80;") as port:
        for number, source in enumerate(["127.0.0.2", "127.0.0.3"] * 3):
            forged = {"X-Forwarded-For": f"203.0.113.{number}"}
            assert from_address(source, port, "/hit.gif?site=example.com", **forged) == 200
    assert counter.total() == (6, 2 if is_declared else 1)
    page = server.get("/sites/example.com", headers=OWNER).body.decode()
    for said in (page, server.log):
        assert said.count("--trusted-proxy 127.0.0.1") == (not is_declared)


def test_a_public_peer_is_named_only_once_it_has_forwarded_for_many():
    proxies = Proxies([])
    for number in range(10):
        assert proxies.undeclared == []
        headers = [(b"via", b"1.1 cdn"), (b"x-forwarded-for", b"203.0.113.%d" % number)]
        assert proxies.client("::ffff:8.8.8.8", headers) == "8.8.8.8"
    assert proxies.undeclared == ["8.8.8.8"]


def test_a_browser_is_counted_with_and_without_javascript_and_sees_its_report(site):
    counter, port = Counter(site), free_port()
    snippet = counter.run(
        "add-site", "example.com", "--badge", f"--url=http://127.0.0.1:{port}"
    ).stdout
    server = counter.serve(port=port)
    for name in ("scripted", "plain"):
        (site.folder / f"{name}.html").write_text(f"{snippet}<button data-goal=buy>Buy</button>")
    pages = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site.folder)
    )
    threading.Thread(target=pages.serve_forever, daemon=True).start()
    base = f"http://127.0.0.1:{pages.server_port}"
    with (
        pages,
        chromium(
            user_agent=FIREFOX,
            screen={"width": 800, "height": 600},
            viewport={"width": 380, "height": 600},
        ) as page,
    ):
        plain = page.context.browser.new_page(user_agent=FIREFOX, java_script_enabled=False)
        plain.goto(f"{base}/plain.html?secret=1")
        page.goto(f"{base}/scripted.html?utm_campaign=launch&secret=1")
        page.evaluate("history.pushState(0, '', '/next'); history.replaceState(0, '', '/next?a=1')")
        page.evaluate("location.hash = '#/route'")
        page.get_by_role("button").click()
        eventually(lambda: counter.total() == (4, 1) and counter.report("goal"))
        assert page.context.cookies() == []
        assert page.get_by_alt_text("Visit counter").evaluate("badge => badge.naturalHeight") == 20

        page.goto(f"http://127.0.0.1:{port}/sites/example.com")
        for token in ("wrong", "sesame"):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#views")).to_have_text("4")
        expect(page.locator("#page .value")).to_have_text(
            ["/next", "/next#/route", "/plain.html", "/scripted.html"]
        )
        expect(page.locator("#screen .value")).to_have_text(["800x600", "(none)"])
        expect(page.locator("#campaign")).to_contain_text("launch")
        expect(page.locator("#goal")).to_contain_text("100.0%")
        page.get_by_role("link", name="Today").click()
        expect(page.get_by_role("img", name="by hour")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        pages.shutdown()
    assert len(server.get("/count.js").body) < 2_000


def test_the_first_start_makes_a_token_and_shows_it_once_and_retention_begins(site, counter):
    (log := site.folder / "old.log").write_text(line())
    counter.load(log)
    first = counter.serve("--retain", "31d", token="")
    eventually(lambda: not counter.report("page"))
    assert counter.total() == (1, 1)
    token = re.search(r"token +(\S+)", first.log)[1]
    first.stop()
    second = counter.serve(token="")
    assert counter.run("token").stdout.strip() == token and token not in second.log
    assert second.get("/sites", headers={"Authorization": f"Bearer {token}"}).status == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["add-site", "WWW.example.com"], "is a site already"),
        (["add-site", "not a host"], "not a host name"),
        (["add-site", "a.example", "--timezone", "Mars"], "not a time zone"),
        (["change-site", "a.example"], "there is no site"),
        (["report", "example.com", "--from", "01/02/2030"], "from must be a date"),
        (["serve", "--trusted-proxy", "nginx"], "--trusted-proxy"),
        (["serve", "--mmdb", __file__], "as an .mmdb file"),
    ],
)
def test_mistakes_are_named_and_change_nothing(counter, arguments, message):
    assert message in counter.run(*arguments, status=1).stderr
    assert counter.run("list-sites").stdout.split()[-2:] == ["example.com", "UTC"]
