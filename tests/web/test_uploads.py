"""Request bodies that stall or crawl, on real servers whose seconds are made short."""

import asyncio
import socket
import sys
from contextlib import closing, suppress
from select import select

import pytest

from betimes.asgi import Api
from betimes.web import uploads
from tests.support import eventually
from tests.support.daemons import free_port, is_listening
from tests.support.site import Site

SITE = """
from starlette.applications import Starlette
from starlette.routing import Mount
from betimes.asgi import Api
from betimes.counter.tasks import app, jobs
from betimes.counter.application import CounterApplication
from betimes.web import uploads

uploads.TICK_SECONDS = 0.01
counter = CounterApplication(jobs, "sesame")
mounted = Starlette(routes=[Mount("/jobs", Api(app, token="sesame"))])
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("uploads")) as site:
        (site.folder / "hasty.py").write_text(SITE)
        port = free_port()
        mounted = site.start(sys.executable, "-m", "uvicorn", "hasty:mounted", "--port", str(port))
        mounted.port = port
        own = site.serve("--no-worker", "--token", "sesame", app="hasty:app")
        counter = site.serve("--no-worker", "--asgi", "hasty:counter", app="hasty:app")
        eventually(lambda: is_listening(port))
        yield {"serve": own, "mounted": mounted, "counter": counter}


def begin(server, request, framing="Content-Length: 9000000"):
    caller = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    head = f"{request} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer sesame\r\n{framing}\r\n\r\n"
    caller.sendall(head.encode())
    return closing(caller)


@pytest.mark.parametrize(
    ("name", "request_line", "status"),
    [
        ("serve", "POST /v1/jobs", 408),
        ("serve", "POST /", 408),
        ("serve", "POST /v1/jobs/cancel", 408),
        ("serve", "POST /ui/sign-in", 408),
        ("serve", "DELETE /v1/jobs/99", 404),
        ("mounted", "POST /jobs/v1/jobs", 408),
        ("mounted", "POST /jobs/ui/sign-in", 408),
        ("counter", "POST /sites", 408),
        ("counter", "GET /hit.gif", 400),
    ],
)
def test_a_stalled_upload_is_answered_and_its_connection_closed(
    servers, name, request_line, status
):
    with begin(servers[name], request_line) as caller:
        caller.sendall(b"[")
        with caller.makefile("rb") as answer:
            assert answer.read().startswith(b"HTTP/1.1 %d " % status)
    assert "Traceback" not in servers[name].log


def test_a_chunked_upload_that_never_begins_is_cut_off(servers):
    with begin(servers["serve"], "POST /v1/jobs", "Transfer-Encoding: chunked") as caller:
        assert b'"code":"timeout"' in caller.makefile("rb").read()


@pytest.mark.parametrize(
    ("first", "piece", "pause", "status"),
    [(0, 1, 25, 200), (200_000, 500, 1, 200), (200_000, 12_500, 25, 200), (0, 9_000, 35, 408)],
)
def test_a_slow_upload_may_take_its_time(app, monkeypatch, first, piece, pause, status):
    # Each turn of the event loop is then one tick.
    monkeypatch.setattr(uploads, "TICK_SECONDS", 0)
    parts, sent = [b"[" + b" " * first, *[b" " * piece] * 100, b"]"], []

    async def receive():
        for _ in range(pause):
            await asyncio.sleep(0)
        return {"type": "http.request", "body": parts.pop(0), "more_body": bool(parts)}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": "/v1/jobs", "query_string": b""}
    scope["headers"] = [(b"authorization", b"Bearer sesame")]
    asyncio.run(Api(app, token="sesame")(scope, receive, send))
    assert sent[0]["status"] == status


def test_a_trickle_does_not_keep_a_large_body_in_memory(servers):
    with begin(servers["serve"], "POST /v1/jobs") as caller:
        caller.sendall(b"[" + b" " * 8_000_000)
        with suppress(ConnectionError):
            eventually(lambda: select([caller], [], [], 0)[0] or caller.sendall(b" "))
        assert caller.recv(99).startswith(b"HTTP/1.1 408 ")
