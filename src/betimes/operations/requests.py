"""Checks the jobs that arrive over HTTP or from the command line, and chooses their queues."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from yarl import URL

from betimes.client.client import Client
from betimes.client.job_options import DEFAULT_PRIORITY, Target, check_name, check_options
from betimes.model import payloads
from betimes.model.errors import InvalidJob, shown
from betimes.model.job import IfExists
from betimes.model.times import parse_duration, parse_instant
from betimes.store import NewJob
from betimes.store.rules.routes import Kind, Route
from betimes.tasks import registry
from betimes.tasks.arguments import Codec
from betimes.tasks.task import BaseTask
from betimes.webhooks import addresses
from betimes.webhooks.hosts import Policy, StoredPolicy

TextPayload = Mapping[str, str | list[str]]


class JobRequest(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    task: str | None = None
    url: str | None = None
    payload: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"{}"))
    delay: float | str | None = None
    at: float | str | None = None
    key: str | None = None
    if_exists: IfExists = "error"
    lane: str | None = None
    priority: int = DEFAULT_PRIORITY
    attempts: int | None = None


@dataclass(frozen=True)
class JobRouter:
    tasks: Mapping[str, tuple[Target, Codec | None]]
    """The Python tasks that may be enqueued. With no codec, a payload is checked as it runs."""
    rules: Sequence[addresses.Rule] = ()
    """The private addresses that this server allows. They are stored with each of its jobs."""
    forward: str | None = None
    withheld: frozenset[str] = frozenset()
    """The names of the tasks that have `http=False`."""
    live_tasks: Callable[[], Mapping[str, registry.RegisteredTask]] = dict
    """The tasks that workers serve, which may be on other nodes."""
    policy: Policy | StoredPolicy = field(default_factory=Policy)

    def new_job(self, request: JobRequest, now: int, text: TextPayload | None = None) -> NewJob:
        """Check a request. `text` is a payload from a query string, in place of the request's."""
        options = check_options(
            now,
            parse_duration("delay", request.delay),
            parse_instant(request.at),
            request.key,
            request.if_exists,
            request.priority,
            request.attempts,
            request.lane,
        )
        target, arguments = self._route(request)
        if text is None:
            payload = payloads.compact("payload", request.payload)
            if arguments is not None:
                arguments.check(payload)
        elif arguments is None:
            payload = payloads.encode("payload", text)
        else:
            payload = arguments.from_text(text)
        return options.new_job(target, payload, now)

    def lacks_code_for(self, job: NewJob) -> bool:
        """Whether a job is of a Python task that only other nodes have."""
        return job.task not in self.tasks and Route.of(job.queue).is_task

    def _route(self, request: JobRequest) -> tuple[Target, Codec | None]:
        if request.url is not None:
            name = "webhook" if request.task is None else check_name("task", request.task)
            url = addresses.parse_url("url", request.url)
            rules = addresses.rules_for(self.rules, url)
            self._check_allowed("url", url, rules)
            queue, allowed = Kind.URL.queue(addresses.origin(url)), addresses.format_rules(rules)
            return Target(queue, name, request.url, allowed_hosts=allowed or None), None
        if request.task is None:
            raise InvalidJob("a job needs a task or a url")
        if found := self.tasks.get(request.task):
            return found
        name = check_name("task", request.task)
        live = self.live_tasks()
        registered = live.get(name)
        if name in self.withheld or (not registered.http if registered else self.forward is None):
            names = {*self.tasks, *(name for name in live if live[name].http)} - self.withheld
            known = ", ".join(sorted(names)) or "none (start the server with an app)"
            raise InvalidJob(f"task {shown(name)} is unknown; the tasks are: {known}")
        if registered is not None:
            return registered.target, None
        assert self.forward is not None
        if self.forward == "-":
            return Target(Kind.PRINT, name), None
        url = addresses.parse_url("--forward", self.forward)
        self._check_allowed("--forward", url, addresses.EVERYWHERE)
        return Target(Kind.FORWARD.queue(addresses.origin(url)), name, self.forward), None

    def _check_allowed(self, source: str, url: URL, rules: Sequence[addresses.Rule]) -> None:
        """Refuse a webhook whose delivery is sure to be refused."""
        if reason := self.policy.refusal(rules, url):
            raise InvalidJob(f"{source}: {reason}")


def http_router(
    client: Client,
    defined: Collection[BaseTask[...]],
    allowed: Iterable[str] = (),
    forward: str | None = None,
) -> JobRouter:
    return JobRouter(
        {
            name: (task.target, task.arguments)
            for task in defined
            for name in task.names
            if task.spec.http
        },
        [addresses.parse_rule(text) for text in allowed],
        forward,
        frozenset(n for task in defined for n in task.names if not task.spec.http),
        registry.LiveTasks(client.store),
        StoredPolicy(client.store),
    )


def cli_router(client: Client, defined: Collection[BaseTask[...]]) -> JobRouter:
    """For the command line: the app's tasks, or with no app those that workers have announced."""
    settings = client.store.settings()
    tasks: dict[str, tuple[Target, Any]] = {
        name: (task.target, task.arguments) for task in defined for name in task.names
    } or {
        name: (registered.target, None) for name, registered in registry.announced(settings).items()
    }
    return JobRouter(tasks, policy=Policy.of(settings))


def text_payload(pairs: Iterable[tuple[str, str]]) -> dict[str, str | list[str]]:
    """Gather name=value pairs. A name that is repeated gives a list."""
    values: dict[str, str | list[str]] = {}
    for name, value in pairs:
        earlier = values.get(name)
        if earlier is None:
            values[name] = value
        elif isinstance(earlier, str):
            values[name] = [earlier, value]
        else:
            earlier.append(value)
    return values
