"""What a campaign runs on: the store, the nodes and the webhook hosts."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import psycopg

from betimes import App
from betimes.webhooks.signing import stored_secrets
from soak import tasks
from soak.database import Pooler, Postgres, logged_daemon
from soak.history import History
from soak.receiver import receiver
from soak.volume import Volume, volume
from tests.support.daemons import free_port, is_listening
from tests.support.proxies import Wire
from tests.support.site import ROOT, Service

LEASE = 1.5
TOKEN = "soak-token-of-no-value"
SITE = "soak.example"

_TABLES = ["ledger (name text, run text)", "orders (name text)", "notes (name text PRIMARY KEY)"]


class Program:
    """A process and its children, started again whenever it ends, as systemd would."""

    def __init__(self, name: str, command: list[str], folder: Path, env: dict[str, str]) -> None:
        self.name = name
        self.lock = threading.Lock()
        self.service: Service | None = None
        self._command = [sys.executable, "-m", *command]
        self._folder = folder / name
        self._folder.mkdir()
        # With its own TMPDIR a node passes for another machine, whose death only the lease shows.
        self._env = env | {"TMPDIR": str(self._folder)}
        self._starts = 0

    def revive(self) -> None:
        with self.lock:
            if self.service is None or self.service.process.poll() is not None:
                self.kill()
                self._starts += 1
                self.service = Service(self._command, self._folder, self._env, self._starts)

    def processes(self) -> list[psutil.Process]:
        if self.service is not None and self.service.process.poll() is None:
            with suppress(psutil.Error):
                parent = psutil.Process(self.service.process.pid)
                return [parent, *parent.children(recursive=True)]
        return []

    def kill(self) -> None:
        if self.service is not None:
            self.service.kill()


class Node(Program):
    """A supervisor of Betimes, with its server and its worker."""

    def __init__(self, name: str, command: list[str], folder: Path, env: dict[str, str]) -> None:
        self.port = free_port()
        self.has_token = "--token" in command
        options = ["-p", str(self.port), "--lease", str(LEASE), "--grace", "1"]
        super().__init__(name, ["betimes", *command, *options], folder, env)

    def is_up(self) -> bool:
        return bool(self.service and "Betimes is" in self.service.log and is_listening(self.port))

    def child(self, role: str) -> psutil.Process | None:
        with suppress(psutil.Error):
            return self.service.child(role) if self.service and self.processes() else None
        return None


@dataclass
class Cluster:
    """The database, and what stands between it and the nodes."""

    database: Postgres
    standby: Postgres
    """It runs only during a failover."""
    pooler: Pooler
    wires: list[Wire]
    """The first leads to the database, and the second to the pooler."""


@dataclass
class Rig:
    history: History
    volume: Volume
    cluster: Cluster | None
    db: str
    app: App
    nodes: list[Node]
    counter: Node
    application: Program | None
    """On SQLite, a program that has its own tables in the store's file."""
    env: dict[str, str]
    hook: str
    dead_hook: str
    forbidden_hook: str
    """A receiver that the operator has not named."""
    faults: list[str] = field(default_factory=list)
    """Those that have struck so far."""

    @property
    def all_nodes(self) -> list[Node]:
        return [*self.nodes, self.counter]

    def revive(self) -> None:
        database = self.cluster and self.cluster.database
        for each in filter(None, (database, self.application, *self.all_nodes)):
            each.revive()

    def run(self, module: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", module, *arguments]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done

    def query(self, statement: str) -> list[Any]:
        """Ask the database itself, not the engine. `{jobs}` is the table of jobs."""
        if self.cluster is None:
            with closing(sqlite3.connect(self.db, timeout=30)) as db:
                return db.execute(statement.format(jobs="betimes_jobs")).fetchall()
        with psycopg.connect(self.db) as connection:
            return connection.execute(statement.format(jobs="betimes.jobs")).fetchall()

    @contextmanager
    def own_transaction(self) -> Iterator[Any]:
        """On a connection that Betimes did not make: to the file, or through the pooler."""
        if self.cluster is None:
            with closing(sqlite3.connect(self.db, timeout=2)) as db, db:
                db.execute("BEGIN IMMEDIATE")
                yield db
        else:
            url = self.cluster.pooler.url
            with psycopg.connect(url, prepare_threshold=None, connect_timeout=2) as connection:
                # The commit is only as durable as the caller's connection makes it.
                connection.execute("SET LOCAL synchronous_commit = on")
                yield connection


@contextmanager
def rig(store: str, folder: Path, mutants: Sequence[str]) -> Iterator[Rig]:
    """No node is started yet."""
    with ExitStack() as stack:
        history = stack.enter_context(closing(History(folder / "history.jsonl")))
        disk = stack.enter_context(volume())
        cluster = stack.enter_context(_cluster(disk.path, folder)) if store == "cluster" else None
        db = cluster.database.url if cluster else str(disk.path / "soak.db")
        app = stack.enter_context(closing(App(db)))
        tasks.define(app, history)
        tasks.define_unserved(app)
        with app.transaction() as connection:
            for table in _TABLES:
                connection.execute(f"CREATE TABLE {table}")

        secret = stored_secrets(app.client.store)[0].value
        live = stack.enter_context(receiver(history, secret, "delivery"))
        forbidden = stack.enter_context(receiver(history, secret, "trespass"))
        # Bound and never listening: it refuses every connection, and nobody else can take it.
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{closed.getsockname()[1]}"

        env = {name: text for name, text in os.environ.items() if not name.startswith("BETIMES_")}
        # Or each start of a node would compile the package anew.
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        env |= {"BETIMES_DB": db, "PYTHONPATH": str(ROOT), "SSL_CERT_FILE": os.devnull}
        env |= {"SOAK_HISTORY": str(history.path), "SOAK_MUTANTS": " ".join(mutants)}
        serve = ["serve", "soak.app:app", "--allow-host", live, "--allow-host", dead]
        routes = [*(wire.url for wire in cluster.wires), db] if cluster else [db, db]
        nodes = [
            Node(f"node{n}", serve + ["--token", TOKEN] * (n > 1), folder, env | {"BETIMES_DB": to})
            for n, to in enumerate(routes, 1)
        ]
        counter = Node("counter", ["counter", "serve", "--token", TOKEN], folder, env)
        application = None if cluster else Program("application", ["soak.application"], folder, env)
        for program in filter(None, (*nodes, counter, application)):
            stack.callback(program.kill)
        hooks = (f"http://{host}/hook" for host in (live, dead, forbidden))
        made = Rig(history, disk, cluster, db, app, nodes, counter, application, env, *hooks)
        made.run("betimes", "counter", "add-site", SITE)
        yield made


@contextmanager
def _cluster(disk: Path, folder: Path) -> Iterator[Cluster]:
    with (
        logged_daemon(folder / "postgres.log", signal.SIGQUIT) as first,
        logged_daemon(folder / "standby.log", signal.SIGQUIT) as second,
        logged_daemon(folder / "pgbouncer.log", signal.SIGKILL) as third,
    ):
        database = Postgres(first, disk / "primary")
        database.create()
        database.start(database.port)
        pooler = Pooler(third, database)
        with Wire(database.url) as direct, Wire(pooler.url) as pooled:
            yield Cluster(database, Postgres(second, disk / "standby"), pooler, [direct, pooled])
