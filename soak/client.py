"""One caller. Every call goes into the history with its span and what is known of its outcome.

The outcome is `ok`, `unknown`, `unsent`, `kept`, `rolled_back`, or the reason for a refusal.
"""

import http.client
import itertools
import sqlite3
import time
from collections.abc import Callable
from datetime import datetime
from random import Random
from typing import Any
from urllib.parse import urlencode

import msgspec
import psycopg

from betimes import Job, JobNotFound, KeyHeld, StoreError, TooLate, WrongState
from soak.history import Event, name_in
from soak.rig import SITE, TOKEN, Node, Rig
from tests.support.site import request

PATIENCE = 1.5
"""Shorter than the longer freezes, so that some requests take effect after their time-out."""

BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"

_OPTIONS = ["lane", "attempts", "url", "at", "key", "if_exists"]
_REFUSALS = {
    TooLate: "too_late",
    WrongState: "wrong_state",
    JobNotFound: "not_found",
    KeyHeld: "key_held",
}
# psycopg calls it an internal error when a pooler ends the connection in answer to BEGIN.
_FAILURES = (StoreError, sqlite3.DatabaseError, psycopg.OperationalError, psycopg.InternalError)


class _RollBack(Exception):
    pass


class Client:
    def __init__(self, rig: Rig, name: str, seed: int) -> None:
        self.rig = rig
        self.random = Random(f"{seed} {name}")
        self._names = (f"{name}-{number}" for number in itertools.count(1))
        # Apart, so that faults, which decide how often it is drawn from, do not alter the work.
        self._routing = Random(f"{seed} {name} routing")

    def new_name(self) -> str:
        return next(self._names)

    def any_via(self) -> str:
        return self.random.choice(["http", "http", "python"])

    def enqueue(self, via: str, task: str, delay: float, **given: Any) -> Event:
        """Other than options, all that is given is the payload.

        `via` is python, http, short (the short form), commit or rollback (in `app.transaction()`),
        or own-commit or own-rollback (on a connection of the application's own).
        """
        name, began = self.new_name(), time.time()
        options = {key: given.pop(key) for key in _OPTIONS if key in given}
        payload = {"name": name, **given}
        if "at" in options:
            delay = options["at"].timestamp() - began
        else:
            options["delay"] = delay
        if via == "http":
            answer = self._http("/v1/jobs", {"task": task, "payload": payload, **options})
        elif via == "short":
            answer = self._http(f"/?{urlencode({'operate': task, **payload, **options})}", None)
        else:
            answer = attempt(lambda: self._add(via, task, payload, options))
        if answer.get("of", name) != name:
            # An earlier copy of the request may yet find the key free.
            answer["outcome"] = "unknown" if answer.get("is_repeat") else "kept"
        call = {"name": name, "task": task, "delay": delay}
        call |= {each: options.get(each) for each in ("lane", "key", "if_exists")}
        return self.note("enqueue", began, via=via, **call, **answer)

    def control(self, via: str, verb: str, job: Event, **options: float) -> Event:
        """By key if it has one. After a failover, a lost job's id may belong to another job."""
        began, by = time.time(), "key" if job.get("key") else "id"
        if via == "http":
            answer = self._http(f"/v1/jobs/{verb}", {by: job[by], **options})
        else:
            answer = attempt(lambda: getattr(self.rig.app.jobs, verb)(job[by], **options))
        return self.note(
            "control", began, via=via, verb=verb, name=job["name"], **options, **answer
        )

    def bulk(self, via: str, verb: str, prefix: str, jobs: list[Event], **options: float) -> Event:
        """`jobs` are all those whose keys start with the prefix."""
        began, where = time.time(), {"key_prefix": prefix}
        if via == "http":
            answer = self._http(f"/v1/jobs/{verb}", {"where": where, **options})
        else:
            answer = attempt(lambda: getattr(self.rig.app.jobs, f"{verb}_all")(**where, **options))
        names = [job["name"] for job in jobs]
        return self.note("bulk", began, via=via, verb=verb, names=names, **options, **answer)

    def hold(self, via: str, verb: str, task: str | None, **options: bool) -> Event:
        """`verb` is hold or release."""
        began = time.time()
        if via == "http":
            answer = self._http(f"/v1/{verb}", {"task": task, **options})
        else:
            answer = attempt(lambda: getattr(self.rig.app, verb)(task, **options))
        return self.note(verb, began, via=via, task=task, **options, **answer)

    def hit(self, page: str) -> None:
        began, path = time.time(), f"/hit.gif?site={SITE}&path={page}"
        status, _ = send(self.rig.counter, path, None, {"User-Agent": BROWSER})
        outcome = {200: "ok", "unsent": "unsent"}.get(status, "unknown")
        self.note("hit", began, page=page, outcome=outcome, status=status)

    def note(self, kind: str, began: float, **fields: Any) -> Event:
        self.rig.history.note(kind, began=began, **fields)
        return fields

    def _add(self, via: str, task: str, payload: Event, options: Event) -> Job:
        app = self.rig.app
        if via == "python":
            return app.tasks[task].using(**options).enqueue(**payload)
        with self.rig.own_transaction() if via.startswith("own") else app.transaction() as db:
            db.execute(f"INSERT INTO orders VALUES ('{payload['name']}')")
            job = app.tasks[task].using(connection=db, **options).enqueue(**payload)
            if via.endswith("rollback"):
                raise _RollBack
        return job

    def _http(self, path: str, body: Event | None) -> Event:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        if repeats := self._routing.random() < 0.5:
            headers["Idempotency-Key"] = f"{self._routing.getrandbits(96):x}"
        is_in_doubt = False
        for node in self._routing.sample(self.rig.nodes, len(self.rig.nodes)):
            status, answer = send(node, path, body, headers)
            if status in (200, 201):
                return _success(answer.json) | {"is_repeat": is_in_doubt}
            # A refusal may go unrecorded, so it does not settle what an earlier copy will do.
            if status in (400, 404, 409) and not is_in_doubt:
                return {"outcome": answer.json["code"]}
            is_in_doubt = is_in_doubt or status != "unsent"
            if status == 500 or (is_in_doubt and not repeats):
                break
        return {"outcome": "unknown" if is_in_doubt else "unsent", "status": status}


def send(node: Node, path: str, body: Event | None, headers: dict[str, str]) -> tuple[Any, Any]:
    """The status and the answer, or `unsent` or `lost` and None."""
    try:
        answer = request(node.port, "POST" if body else "GET", path, body, headers, PATIENCE)
    except ConnectionRefusedError:
        return "unsent", None
    except (OSError, http.client.HTTPException):
        return "lost", None
    return answer.status, answer


def attempt(call: Callable[[], Job | int | None]) -> Event:
    """Make a call in Python, and describe its outcome."""
    try:
        answer = call()
    except _RollBack:
        return {"outcome": "rolled_back"}
    except tuple(_REFUSALS) as refusal:
        return {"outcome": _REFUSALS[type(refusal)]}
    except _FAILURES as error:
        return {"outcome": "unknown", "error": repr(error)}
    return _success(msgspec.to_builtins(answer) if isinstance(answer, Job) else {"count": answer})


def _success(answer: Event) -> Event:
    """`answer` is as the HTTP API gives it. `of` is the name of the job that it shows."""
    if "id" not in answer:
        return {"outcome": "ok", "count": answer.get("count")}
    due = datetime.fromisoformat(answer["due_at"]).timestamp()
    of = name_in(answer["payload"])
    return {"outcome": "ok", "id": answer["id"], "of": of, "due": due, "attempt": answer["attempt"]}
