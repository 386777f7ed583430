"""A webhook's URL may hold secrets anywhere but in its origin."""

import html
import json
from urllib.parse import quote, unquote

import pytest

from betimes.model.urls import masked, masked_error, without_secrets
from tests.support import eventually

TARGET = "/services/T01/hunter2path?sig=hunter2%2Fquery&hunter2bare#hunter2fragment"
URL = f"https://hunter2user:hunter2%40pw@a.example:8443{TARGET}"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (URL, "https://***@a.example:8443/***"),
        ("http://a.example", "http://a.example"),
        ("http://[::1]:80/", "http://[::1]:80/"),
        ("http://a.example?secret", "http://a.example/***"),
        ("http://a.example#secret", "http://a.example/***"),
        ("http://a.example/@me/secret", "http://a.example/***"),
        ("http://me:p@ss@a.example", "http://***@a.example"),
        ("secret", "***"),
    ],
)
def test_only_the_origin_is_shown(url, shown):
    assert masked(url) == masked(shown) == shown


@pytest.mark.parametrize(
    "repeat",
    [
        str,
        unquote,
        str.upper,
        html.escape,
        lambda text: quote(text, safe=""),
        lambda text: json.dumps(text).replace("/", "\\/").replace("&", "\\u0026"),
        lambda text: text.replace("/", "&#x2F;"),
        lambda text: f"key{text.split('/')[-1]}",
        lambda text: text[: text.index("path") + 1],
    ],
)
def test_an_answer_cannot_repeat_a_secret_in_any_spelling(repeat):
    text = without_secrets(f"Cannot POST {repeat(URL)} here", URL)
    assert text.startswith("Cannot POST ") and text.endswith(" here")
    assert not any(word in text.lower() for word in ("hunter", "t01", "query", "pw"))


def test_the_rest_of_an_answer_stays_readable():
    assert without_secrets("sig has expired: 100%", URL) == "sig has expired: 100%"
    assert without_secrets("No /services/T01/hunter2path here", URL) == "No /*** here"


def test_an_answer_that_was_stored_unmasked_is_masked_when_shown():
    url, lead = "http://10.0.0.1/1/hunter2", "http://10.0.0.1 answered 404 "
    assert masked_error(f"{lead}'No /1/hunter2'", url) == f"{lead}'No /***'"
    assert masked_error("http://10.0.0.1 did not answer", url) == "http://10.0.0.1 did not answer"


def echo(start):
    def answer(handler):
        said = f"Cannot POST {handler.path} as {handler.headers['authorization']}"
        handler.wfile.write(start + said.encode())

    return answer


def test_secrets_are_sent_but_never_shown(site, hook):
    url = f"http://hunter2user:hunter2pw@{hook.host}{TARGET}"
    starts = [b"HTTP/1.1 404 No\r\n\r\n", b"", b"HTTP/1.1 302 Go\r\nLocation: "]
    starts.append(starts[0] + b"." * 165)
    hook.script = [echo(start) for start in starts]
    server = site.serve("--forward", url, "--log-level", "debug", app=None)
    added = server.post("/v1/jobs", [{"url": url, "attempts": 1}] * len(starts))
    jobs = [site.jobs.wait(job["id"], timeout=20) for job in added.json]
    assert {(job.state, job.url) for job in jobs} == {("failed", f"http://***@{hook.host}/***")}
    assert any("answered 404 'Cannot POST /***" in job.error for job in jobs)
    basic = "aHVudGVyMnVzZXI6aHVudGVyMnB3"
    assert hook.deliveries[0].headers["authorization"] == f"Basic {basic}"

    eventually(lambda: server.log.count("failed for good") == len(jobs))
    answers = [added, *map(server.get, ["/v1/jobs", "/ui", "/ui/jobs", "/ui/jobs/1", "/metrics"])]
    assert all(answer.status < 300 for answer in answers)
    for refused in (f"{url} ", url.replace(hook.host, "127.0.0.1:1"), url.removeprefix("http")):
        answers.append(server.post("/v1/jobs", {"url": refused}))
        assert answers[-1].status == 400
    commands = [("jobs", "show", 1), ("serve", "--forward", f"{url} ")]
    printed = [done.stdout + done.stderr for done in (site.run(*each) for each in commands)]
    shown = [repr(jobs), server.log, *printed, *(answer.body.decode() for answer in answers)]
    assert [text for text in shown if "hunt" in text or basic in text] == []
