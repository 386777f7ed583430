import json
import re
import socket
from urllib.parse import quote

import pytest
from jsonschema import validate
from openapi_spec_validator import validate as validate_description

from tests.support.site import Site

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
FIELDS = (
    "id task url key lane priority state payload due_at remaining attempt attempts created_at "
    "started_at finished_at result error"
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("api")) as site:
        yield site


@pytest.fixture(scope="module")
def server(site):
    server = site.serve()
    yield server
    assert "Traceback" not in server.log.replace("    Traceback", "")


def problem(answer, status):
    assert (answer.status, answer.json["status"]) == (status, status), answer.body
    assert answer.headers["content-type"] == "application/problem+json"
    return answer.json


def test_the_short_form_types_its_payload_and_runs_the_job(site, server):
    answer = server.get("/?delay=0.05&operate=build&village=7&house=%C3%A9+7&rooms=a&size=2")
    assert (answer.status, answer.headers["cache-control"]) == (200, "no-store")
    assert list(answer.json) == FIELDS.split()
    assert answer.json["payload"] == {"village": 7, "house": "é 7", "rooms": ["a"], "size": 2.0}
    site.jobs.wait(answer.json["id"], timeout=20)
    done = server.get(f"/v1/jobs/{answer.json['id']}").json
    assert (done["state"], done["result"]) == ("done", "é 7")
    for field in ("due_at", "created_at", "started_at", "finished_at"):
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", done[field])


def test_the_short_form_by_post(server):
    body = "village=7&house=007&rooms=a&rooms=b&at=2090-01-01T02:00:00+02:00"
    job = server.post("/?operate=build&key=posted", body, headers=FORM).json
    assert job["payload"] == {"village": 7, "house": "007", "rooms": ["a", "b"]}
    assert (job["key"], job["due_at"]) == ("posted", "2090-01-01T00:00:00.000000Z")
    assert server.post("/?operate=mark&delay=1h30m").json["remaining"] == pytest.approx(5400, abs=9)


def test_what_only_looks_must_not_add_a_job(site, server):
    before, path = site.jobs.count(), "/?operate=mark&delay=1h"
    head = server.request("HEAD", path)
    assert (head.status, head.headers["allow"]) == (405, "GET, POST")
    problem(server.get(path, headers={"Sec-Purpose": "prefetch;prerender"}), 403)
    assert site.jobs.count() == before


def test_created_kept_and_held(server):
    job = {"task": "mark", "delay": "1h", "key": "thrice", "priority": 9, "attempts": 3}
    created = server.post("/v1/jobs", job)
    kept = server.post("/v1/jobs", job | {"if_exists": "keep"})
    held = problem(server.post("/v1/jobs", job), 409)
    assert (created.status, kept.status, held["code"]) == (201, 200, "key_held")
    assert created.json["id"] == kept.json["id"] == held["job"]["id"]
    assert (created.json["priority"], created.json["attempts"]) == (9, 3)


@pytest.mark.parametrize("count", [2, 5000])
def test_an_array_is_all_or_nothing(site, server, count):
    jobs = [{"task": "mark", "delay": "1h", "key": f"many{count}:{n}"} for n in range(count)]
    refused = server.post("/v1/jobs", [*jobs, {"task": "mark", "delay": -1}])
    assert f"at index {count}: delay" in problem(refused, 400)["detail"]
    assert site.jobs.count(key_prefix=f"many{count}:") == 0
    answer = server.post("/v1/jobs", jobs)
    assert (answer.status, [job["key"] for job in answer.json]) == (201, [j["key"] for j in jobs])


def test_controls(site, server):
    id = server.post("/v1/jobs", {"task": "mark", "delay": 600, "key": "a/b c"}).json["id"]

    def control(name, **fields):
        return server.post(f"/v1/jobs/{name}", {"key": "a/b c", **fields})

    paused = control("pause").json
    assert control("reschedule", shift="-1m").json["remaining"] == pytest.approx(
        paused["remaining"] - 60
    )
    assert problem(control("pause"), 409)["code"] == "wrong_state"
    assert control("resume").json["state"] == "scheduled"
    assert control("reschedule", at=3786912000).json["due_at"] == "2090-01-01T00:00:00.000000Z"
    control("reschedule", delay=0)
    site.jobs.wait(id, timeout=20)
    late = problem(control("cancel"), 409)
    assert (late["code"], late["job"]["state"]) == ("too_late", "done")
    assert server.request("DELETE", f"/v1/jobs/{id}").json["id"] == id
    problem(control("cancel"), 404)
    problem(server.get(f"/v1/jobs/{id}"), 404)


def test_a_failed_job_can_be_retried(site, server):
    id = server.get("/?operate=explode&message=boom&delay=0").json["id"]
    assert site.jobs.wait(id, timeout=20).error.startswith("ValueError: boom")
    assert server.post("/v1/jobs/retry", {"id": id}).json["attempt"] == 0


def test_listing_pages_through_every_match(server):
    keys = [f"page%:{number}" for number in range(7)]
    server.post("/v1/jobs", [{"task": "mark", "delay": "1h", "key": key} for key in keys])
    pages, cursor = [], ""
    while cursor is not None:
        query = f"key=&key_prefix={quote('page%:')}&task=mark&state=scheduled&limit=3"
        page = server.get(f"/v1/jobs?{query}&cursor={cursor}").json
        pages.append([job["key"] for job in page["jobs"]])
        cursor = page["next"]
    assert pages == [keys[6:3:-1], keys[3:0:-1], keys[:1]]


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("village=7", "operate"),
        ("delay=1", "operate"),
        ("operate=mark", "delay"),
        *[(f"operate=mark&delay={bad}", "delay") for bad in ("", "-1", "NaN", "soon", "1e999")],
        ("operate=mark&delay=36526d", "delay must be at most 100 years"),
        ("operate=mark&delay=1&delay=2", "delay is given 2 times"),
        ("operate=mark&delay=1&at=1900000000", "not both"),
        ("operate=mark&at=2090-01-01T00:00:00", "at needs a UTC offset"),
        ("operate=mark&at=1900000000000", "not milliseconds"),
        ("operate=biuld&delay=1", "'biuld' is unknown; the tasks are: anything, beat, build"),
        ("operate=internal&delay=1", "'internal' is unknown"),
        ("operate=a%00b&delay=1", "task must not hold NUL"),
        ("operate=mark&delay=1&key=a%00b", "key must not hold NUL"),
        ("operate=mark&delay=1&key=%ED%A0%80", "'key' is not UTF-8"),
        ("operate=mark&delay=1&priority=9", "priority is a job field"),
        ("operate=mark&delay=1&url=http://a.example", "url is a job field"),
        ("operate=mark&delay=1&lane=", "lane must be text"),
        ("operate=mark&delay=1&colour=red", "colour"),
        ("operate=plant&delay=1&key=a", "key could mean"),
        ("operate=survey&delay=1&x=1&z=2", "Plot has no field 'z'"),
        ("operate=build&delay=1&village=7", "house"),
        ("operate=build&delay=1&village=seven&house=a", "village"),
        ("operate=build&delay=1&village=7&house=a&house=b", "house"),
        ("operate=build&delay=1&village=7&house=a&size=nan", "size"),
    ],
)
def test_a_bad_short_form_is_explained_and_stores_nothing(site, server, query, named):
    before = site.jobs.count()
    assert named in problem(server.get(f"/?{query}"), 400)["detail"]
    assert site.jobs.count() == before


def deep(depth):
    return f'{{"task": "anything", "payload": {{"value": {"[" * depth}{"]" * depth}}}}}'


BAD_BODIES = [
    ("", 400, "not valid JSON"),
    ('{"task": "mark"', 400, "not valid JSON"),
    (b'{"task": "\xff"}', 400, "not valid JSON"),
    (b'{"task": "anything", "payload": {"value": "\xff"}}', 400, "payload is not valid JSON"),
    ('{"task": "mark", "delay": NaN}', 400, "delay"),
    ('{"task": "mark", "delay": 1e999}', 400, "delay"),
    ('{"task": "anything", "payload": {"value": 1e999}}', 400, "payload"),
    ("7", 400, "Expected `object`"),
    ("[7]", 400, "at index 0"),
    ({}, 400, "a task or a url"),
    ({"task": "mark", "dealy": 1}, 400, "dealy"),
    ({"task": "mark", "delay": True}, 400, "delay"),
    ({"task": "mark", "at": "2090-01-01T00:00:00"}, 400, "offset"),
    ({"task": "mark", "priority": 10}, 400, "priority"),
    ({"task": "mark", "attempts": 10**30}, 400, "attempts"),
    ({"task": "mark", "key": "k", "if_exists": "skip"}, 400, "if_exists"),
    ({"task": "mark", "key": "a\0"}, 400, "key"),
    ({"task": "mark", "key": "\ud800"}, 400, "`key` holds a lone surrogate"),
    ([{"task": "\udc00"}], 400, "`0.task` holds a lone surrogate"),
    ({"task": "mark", "payload": [1]}, 400, "payload"),
    ({"task": "mark", "payload": {"tag": 7}}, 400, "tag"),
    ({"task": "plant", "payload": {"plots": [{"x": 1, "yy": 5}]}}, 400, "Plot has no field 'yy'"),
    ({"task": "plant", "payload": {"plots": [{"x": -1}]}}, 400, "off the map"),
    ({"task": "survey", "payload": [{"x": 1}]}, 400, "item of survey"),
    ({"url": "file:///etc/passwd"}, 400, "url must be an http"),
    ({"url": "http://127.0.0.1:1/"}, 400, "--allow-host 127.0.0.1:1"),
    (deep(64), 400, "nested too deep"),
    (deep(200_000), 400, "nested too deep"),
    ({"task": "mark", "payload": {"tag": "x" * 2**20}}, 413, "payload is 1,048,586 bytes"),
    ([{}] * 100_001, 413, "100,000"),
    (" " * (2**24 + 1), 413, "16 MiB"),
]


@pytest.mark.parametrize(
    ("body", "status", "named"), BAD_BODIES, ids=[named for *_, named in BAD_BODIES]
)
def test_a_bad_body_is_explained_and_stores_nothing(site, server, body, status, named):
    before = site.jobs.count()
    assert named in problem(server.post("/v1/jobs", body), status)["detail"]
    assert site.jobs.count() == before


def test_input_at_the_limits_is_taken(server):
    assert server.post("/v1/jobs", deep(63)).status == 201
    payload = {"value": "x" * (2**20 - len('{"value":""}'))}
    assert server.post("/v1/jobs", {"task": "anything", "payload": payload}).status == 201


def test_a_short_request_cannot_ask_for_a_huge_answer(server):
    job = {"task": "anything", "delay": "1h", "key": "large", "if_exists": "keep"}
    assert server.post("/v1/jobs", job | {"payload": {"value": "x" * 10**6}}).status == 201
    problem(server.post("/v1/jobs", [job] * 100), 413)


def test_a_batch_tasks_payload_is_its_item(server):
    body = json.dumps({"task": "survey", "payload": {"x": 1, "y": 2}}).encode("utf-8-sig")
    for answer in (server.get("/?operate=survey&delay=0&x=1&y=2"), server.post("/v1/jobs", body)):
        assert answer.json["payload"] == {"x": 1, "y": 2}


def test_a_chunked_body_is_held_to_the_limit_too(server):
    problem(server.post("/v1/jobs", (b" " * 2**20 for _ in range(17))), 413)


@pytest.mark.parametrize(
    "framing", [b"Content-Length: 99\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n63\r\n"]
)
def test_a_body_that_is_cut_off_stores_nothing(site, server, framing):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: %s\r\n"
        connection.sendall(head % FORM["Content-Type"].encode() + framing)
        connection.sendall(b"operate=mark&key=cut&delay=1")
        connection.shutdown(socket.SHUT_WR)
        assert b" 200 " not in connection.recv(100)
    server.get("/?operate=mark&delay=1h")
    assert site.jobs.count(key="cut") == 0


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "named"),
    [
        ("GET", "/nowhere", None, 404, "/openapi.json"),
        ("GET", "/v1/jobs/v7:farm", None, 404, "key="),
        ("GET", "/v1/jobs/" + "9" * 19, None, 404, "no job"),
        ("PUT", "/v1/jobs", None, 405, "GET, HEAD, POST"),
        ("PUT", "/v1/jobs/cancel", None, 405, "POST"),
        ("GET", "/v1/jobs/cancel", None, 405, "POST"),
        ("GET", "/v1/jobs?state=late", None, 400, "state"),
        ("GET", "/v1/jobs?limit=1001", None, 400, "limit"),
        ("GET", "/v1/jobs?cursor=x", None, 400, "cursor"),
        ("GET", "/v1/jobs?colour=red", None, 400, "colour"),
        ("POST", "/v1/jobs?delay=10", {"task": "mark"}, 400, "body"),
        ("POST", "/?operate=mark&delay=1", {"tag": "a"}, 415, "/v1/jobs"),
        ("POST", "/v1/jobs/cancel", {}, 400, "id, key and where"),
        ("POST", "/v1/jobs/cancel", {"id": 1, "key": "a"}, 400, "id, key and where"),
        ("POST", "/v1/jobs/cancel", {"id": "1"}, 400, "id"),
        ("POST", "/v1/jobs/pause", {"id": 1, "delay": 1}, 400, "delay"),
        ("POST", "/v1/jobs/reschedule", {"id": 1}, 400, "exactly one"),
    ],
)
def test_other_bad_requests(server, method, path, body, status, named):
    assert named in problem(server.request(method, path, body), status)["detail"]


def test_the_description_is_valid_and_matches_real_answers(site, server):
    description = server.get("/openapi.json").json
    validate_description(description)
    job = server.post("/v1/jobs", {"task": "mark", "delay": "1h"}).json
    bodies = {"/v1/jobs": [{"task": "mark"}], "/v1/jobs/reschedule": {"id": job["id"], "delay": 99}}
    bodies |= {"/v1/hold": {}, "/v1/release": {}, "/v1/jobs/retry": {"where": {"lane": "a"}}}
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            url = path.format(id=job["id"] - (method == "delete"))
            url += "?operate=mark&delay=1h" if path == "/" else ""
            body = bodies.get(path, {"id": job["id"]}) if "requestBody" in operation else None
            answer = server.request(method.upper(), url, body)
            assert answer.status not in (400, 405)
            promised = operation["responses"][str(answer.status) if answer.status < 400 else "4XX"]
            schema = promised["content"][answer.headers.get_content_type()]["schema"]
            content = answer.body.decode() if path == "/metrics" else answer.json
            validate(content, schema | {"components": description["components"]})
    assert server.get("/healthz").json["store"] == site.app.client.store.settings()["store_id"]
    assert json.dumps(description).count('"operationId"') == 17
