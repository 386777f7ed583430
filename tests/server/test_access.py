import pytest

from betimes.server.access import check_local
from betimes.server.problems import Refusal
from tests.support.site import Site

ADD = "/?operate=mark&delay=1h"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("access")) as site:
        yield site


@pytest.fixture(scope="module")
def local(site):
    return site.serve("--no-worker")


@pytest.fixture(scope="module")
def guarded(site):
    return site.serve("--no-worker", "--token", "sesame")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "game.example"},
        {"Host": "127.0.0.1.game.example"},
        {"Host": "localhost.game.example:3000"},
        {"Host": "0.0.0.0:3000"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Proto": "https"},
        {"Forwarded": "for=127.0.0.1"},
        {"X-Real-IP": "127.0.0.1"},
        {"CF-Connecting-IP": "127.0.0.1"},
        {"Via": "1.1 proxy"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "https://game.example"},
        {"Origin": "null"},
        {"Host": "localhost:3000", "Origin": "http://localhost:8000"},
        {"Host": "localhost:3000", "Referer": "http://localhost:30001/"},
    ],
    ids=str,
)
def test_with_no_token_proxies_and_foreign_pages_are_refused(site, local, headers):
    before = site.jobs.count()
    for path in (ADD, "/v1/jobs", "/healthz"):
        assert local.get(path, headers=headers).status == 403
    assert site.jobs.count() == before


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "LOCALHOST"},
        {"Host": "[::1]:3000", "Sec-Fetch-Site": "none"},
        {"Host": "localhost:1", "Origin": "http://localhost:1", "Referer": "http://localhost:1/ui"},
    ],
    ids=str,
)
def test_with_no_token_this_machines_own_calls_get_in(local, headers):
    assert local.get(ADD, headers=headers).status == 200


def test_with_no_token_the_callers_address_must_be_loopback():
    check_local("::ffff:127.0.0.1", {b"host": b"localhost"})
    with pytest.raises(Refusal, match="another machine"):
        check_local("192.0.2.1", {b"host": b"localhost"})


@pytest.mark.parametrize(
    "given", [None, "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame"]
)
def test_with_a_token_every_route_but_health_needs_it(site, guarded, given):
    before, headers = site.jobs.count(), {"Authorization": given} if given else {}
    for path in (ADD, "/v1/jobs", "/v1/jobs/1", "/openapi.json", "/nowhere"):
        answer = guarded.get(path, headers=headers)
        assert (answer.status, answer.headers["www-authenticate"]) == (401, "Bearer")
    assert guarded.post("/v1/jobs/cancel", {"id": 1}, headers=headers).status == 401
    assert guarded.get("/healthz", headers=headers).status == 200
    assert site.jobs.count() == before


def test_with_the_token_a_proxy_is_welcome(guarded):
    headers = {"Authorization": "bearer sesame", "Host": "a.example", "X-Forwarded-For": "::1"}
    assert guarded.get(ADD, headers=headers).status == 200
