"""One caller. Every call goes into the history with its span and what is known of its outcome.

The outcome is `ok`, `unknown`, `unsent`, or the reason for a refusal.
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

import psycopg

from betimes import Job, JobNotFound, KeyHeld, StoreError, TooLate, WrongState
from soak.history import Event
from soak.rig import SITE, TOKEN, Node, Rig
from tests.support.site import request

PATIENCE = 1.5
"""Shorter than the longer freezes, so that some requests take effect after their time-out."""

BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"

_OPTIONS = ["lane", "attempts", "url", "at"]
_REFUSALS = {
    TooLate: "too_late",
    WrongState: "wrong_state",
    JobNotFound: "not_found",
    KeyHeld: "key_held",
}


class _RollBack(Exception):
    pass


class Client:
    def __init__(self, rig: Rig, name: str, seed: int) -> None:
        self.rig = rig
        self.random = Random(f"{seed} {name}")
        self._names = (f"{name}-{number}" for number in itertools.count(1))
        # Apart, so that faults, which decide how often it is drawn from, do not alter the work.
        self._routing = Random(f"{seed} {name} routing")

    def enqueue(self, via: str, task: str, delay: float, **given: Any) -> Event:
        """`via` is python, commit, rollback, http or short. Other than options, all is payload."""
        name, began = next(self._names), time.time()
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
            answer = _python(lambda: self._add(via, task, payload, options))
        call = {"name": name, "task": task, "delay": delay, "lane": options.get("lane")}
        return self._note("enqueue", began, via=via, **call, **answer)

    def control(self, via: str, verb: str, job: Event, **options: float) -> Event:
        began = time.time()
        if via == "http":
            answer = self._http(f"/v1/jobs/{verb}", {"id": job["id"], **options})
        else:
            answer = _python(lambda: getattr(self.rig.app.jobs, verb)(job["id"], **options))
        return self._note(
            "control", began, via=via, verb=verb, name=job["name"], **options, **answer
        )

    def hit(self, page: str) -> None:
        began, path = time.time(), f"/hit.gif?site={SITE}&path={page}"
        status, _ = send(self.rig.counter, path, None, {"User-Agent": BROWSER})
        outcome = {200: "ok", "unsent": "unsent"}.get(status, "unknown")
        self._note("hit", began, page=page, outcome=outcome, status=status)

    def _add(self, via: str, task: str, payload: Event, options: Event) -> Job:
        app = self.rig.app
        if via == "python":
            return app.tasks[task].using(**options).enqueue(**payload)
        with app.transaction() as connection:
            job = app.tasks[task].using(connection=connection, **options).enqueue(**payload)
            if via == "rollback":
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
                due = datetime.fromisoformat(answer.json["due_at"]).timestamp()
                return {"outcome": "ok", "id": answer.json["id"], "due": due}
            # A refusal may go unrecorded, so it does not settle what an earlier copy will do.
            if status in (400, 404, 409) and not is_in_doubt:
                return {"outcome": answer.json["code"]}
            is_in_doubt = is_in_doubt or status != "unsent"
            if status == 500 or (is_in_doubt and not repeats):
                break
        return {"outcome": "unknown" if is_in_doubt else "unsent", "status": status}

    def _note(self, kind: str, began: float, **fields: Any) -> Event:
        self.rig.history.note(kind, began=began, **fields)
        return fields


def send(node: Node, path: str, body: Event | None, headers: dict[str, str]) -> tuple[Any, Any]:
    """The status and the answer, or `unsent` or `lost` and None."""
    try:
        answer = request(node.port, "POST" if body else "GET", path, body, headers, PATIENCE)
    except ConnectionRefusedError:
        return "unsent", None
    except (OSError, http.client.HTTPException):
        return "lost", None
    return answer.status, answer


def _python(call: Callable[[], Job]) -> Event:
    try:
        job = call()
    except _RollBack:
        return {"outcome": "rolled_back"}
    except tuple(_REFUSALS) as refusal:
        return {"outcome": _REFUSALS[type(refusal)]}
    except (StoreError, sqlite3.OperationalError, psycopg.OperationalError) as error:
        return {"outcome": "unknown", "error": repr(error)}
    return {"outcome": "ok", "id": job.id, "due": job.due_at.timestamp()}
