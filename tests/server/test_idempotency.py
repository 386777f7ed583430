import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.site import Site


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def site(request, tmp_path_factory):
    is_cluster = request.param == "postgresql"
    url = request.getfixturevalue("postgresql").create_database() if is_cluster else None
    with Site(tmp_path_factory.mktemp("once"), url) as site:
        yield site


@pytest.fixture(scope="module")
def nodes(site):
    """The second has lost the app's code, as after a deploy."""
    return site.serve("--no-worker"), site.serve("--no-worker", app=None)


@pytest.fixture
def key():
    return {"Idempotency-Key": str(uuid.uuid4())}


def said(answer):
    return answer.status, answer.headers["content-type"], answer.body


@pytest.mark.parametrize(
    ("method", "path", "body", "added"),
    [
        ("GET", "/?operate=mark&delay=1h", None, 1),
        ("POST", "/?operate=mark&delay=1h", None, 1),
        ("POST", "/v1/jobs", {"task": "mark"}, 1),
        ("POST", "/v1/jobs", [{"task": "mark"}] * 5000, 5000),
        ("POST", "/v1/jobs", [], 0),
    ],
    ids=["short", "posted short", "one", "many", "none"],
)
def test_a_repeat_adds_nothing_and_gets_the_first_answer(
    site, nodes, key, method, path, body, added
):
    before = site.jobs.count()
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: nodes[0].request(method, path, body, key), range(6)))
    answers.append(nodes[1].request(method, path, body, key))
    assert len(set(map(said, answers))) == 1 and answers[0].status in (200, 201)
    assert site.jobs.count() == before + added


def test_a_repeated_speed_up_shifts_once_on_any_node(site, nodes, key):
    job = site.add("mark", delay=3600)

    def speed_up(node):
        return said(node.post("/v1/jobs/reschedule", {"id": job.id, "shift": -60}, headers=key))

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(speed_up, nodes * 4))) == 1
    assert (job.due_at - site.jobs.get(job.id).due_at).total_seconds() == 60


def test_every_control_is_answered_as_it_first_was(site, nodes):
    id = site.add("mark", delay=3600).id
    verbs = ("pause", "resume", "retry", "cancel")
    calls = [("POST", f"/v1/jobs/{verb}", {"id": id}) for verb in verbs]
    calls += [("DELETE", f"/v1/jobs/{id}", None), calls[0]]
    first, second = (
        [node.request(*call, {"Idempotency-Key": f"{id}-{n}"}) for n, call in enumerate(calls)]
        for node in nodes
    )
    assert [answer.status for answer in first] == [200, 200, 409, 200, 200, 404]
    assert list(map(said, first)) == list(map(said, second))


def test_a_refused_request_does_not_take_effect_when_it_comes_again(site, nodes, key):
    holder, job = site.add("mark", key="held"), {"task": "mark", "key": "held"}
    first = nodes[0].post("/v1/jobs", job, headers=key)
    site.jobs.cancel(holder.id)
    assert first.status == 409 and said(nodes[0].post("/v1/jobs", job, headers=key)) == said(first)
    assert site.jobs.count(key="held") == 1


def test_the_same_key_on_another_request_is_refused(site, nodes, key):
    id = nodes[0].post("/v1/jobs", {"task": "mark"}, headers=key).json["id"]
    before = site.jobs.list(limit=2)
    for call in [
        ("POST", "/v1/jobs", {"task": "mark", "delay": 1}),
        ("POST", "/v1/jobs", "{"),
        ("GET", "/?operate=mark&delay=0", None),
        ("POST", "/v1/jobs/cancel", {"id": id}),
        ("DELETE", f"/v1/jobs/{id}", None),
    ]:
        answer = nodes[0].request(*call, key)
        assert (answer.status, answer.json["code"]) == (422, "idempotency_key_reused")
    assert site.jobs.list(limit=1) == before[:1]
    assert nodes[0].get(f"/v1/jobs/{id}", headers=key).json["state"] == "scheduled"


def test_an_invalid_request_leaves_its_key_free(nodes, key):
    assert nodes[0].post("/v1/jobs", {"task": "mark", "delay": -1}, headers=key).status == 400
    assert nodes[0].post("/v1/jobs", {"task": "mark", "delay": 1}, headers=key).status == 201


@pytest.mark.parametrize("text", ["", "x" * 256, "é", "a\tb"], ids=["empty", "long", "é", "tab"])
def test_a_malformed_key_is_refused(nodes, text):
    answer = nodes[0].get("/?operate=mark&delay=1", headers={"Idempotency-Key": text})
    assert answer.status == 400 and "Idempotency-Key" in answer.json["detail"]
