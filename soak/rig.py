"""What a campaign runs on: the store, the nodes and the webhook hosts."""

import os
import socket
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import psycopg

from betimes import App
from betimes.webhooks.signing import stored_secrets
from soak import tasks
from soak.database import Postgres, postgres
from soak.history import History
from soak.receiver import receiver
from soak.volume import Volume, volume
from tests.support.daemons import free_port, is_listening
from tests.support.site import ROOT, Service

LEASE = 1.5
TOKEN = "soak-token-of-no-value"
SITE = "soak.example"

_BETIMES = (sys.executable, "-m", "betimes")


class Node:
    """A supervisor and its children, started again whenever it ends, as systemd would."""

    def __init__(self, name: str, command: list[str], folder: Path, env: dict[str, str]) -> None:
        self.name = name
        self.port = free_port()
        self.has_token = "--token" in command
        self.lock = threading.Lock()
        self.service: Service | None = None
        self._command = [*_BETIMES, *command, "-p", str(self.port)]
        self._command += ["--lease", str(LEASE), "--grace", "1"]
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

    def is_up(self) -> bool:
        return bool(self.service and "Betimes is" in self.service.log and is_listening(self.port))

    def processes(self) -> list[psutil.Process]:
        if self.service is not None and self.service.process.poll() is None:
            with suppress(psutil.Error):
                supervisor = psutil.Process(self.service.process.pid)
                return [supervisor, *supervisor.children(recursive=True)]
        return []

    def child(self, role: str) -> psutil.Process | None:
        with suppress(psutil.Error):
            return self.service.child(role) if self.service and self.processes() else None
        return None

    def kill(self) -> None:
        if self.service is not None:
            self.service.kill()


@dataclass
class Rig:
    history: History
    volume: Volume
    database: Postgres | None
    db: str
    app: App
    nodes: list[Node]
    counter: Node
    env: dict[str, str]
    hook: str
    dead_hook: str
    forbidden_hook: str
    """A receiver that the operator has not named."""

    @property
    def all_nodes(self) -> list[Node]:
        return [*self.nodes, self.counter]

    def revive(self) -> None:
        for each in filter(None, (self.database, *self.all_nodes)):
            each.revive()

    def run(self, module: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", module, *arguments]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done

    def query(self, statement: str) -> list[Any]:
        """Ask the database itself, not the engine. `{jobs}` is the table of jobs."""
        if self.database is None:
            with closing(sqlite3.connect(self.db, timeout=30)) as db:
                return db.execute(statement.format(jobs="betimes_jobs")).fetchall()
        with psycopg.connect(self.db) as connection:
            return connection.execute(statement.format(jobs="betimes.jobs")).fetchall()


@contextmanager
def rig(store: str, folder: Path, mutants: Sequence[str]) -> Iterator[Rig]:
    """No node is started yet."""
    with ExitStack() as stack:
        history = stack.enter_context(closing(History(folder / "history.jsonl")))
        disk = stack.enter_context(volume())
        database = None
        if store == "cluster":
            database = stack.enter_context(postgres(disk.path / "data", folder / "postgres.log"))
        db = database.url if database else str(disk.path / "soak.db")
        app = stack.enter_context(closing(App(db)))
        tasks.define(app, history)
        tasks.define_unserved(app)
        with app.transaction() as connection:
            connection.execute("CREATE TABLE ledger (name text, run text)")

        secret = stored_secrets(app.client.store)[0].value
        live = stack.enter_context(receiver(history, secret, "delivery"))
        forbidden = stack.enter_context(receiver(history, secret, "trespass"))
        # Bound and never listening: it refuses every connection, and nobody else can take it.
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{closed.getsockname()[1]}"

        env = {name: text for name, text in os.environ.items() if not name.startswith("BETIMES_")}
        env |= {"BETIMES_DB": db, "PYTHONPATH": str(ROOT), "SSL_CERT_FILE": os.devnull}
        env |= {"SOAK_HISTORY": str(history.path), "SOAK_MUTANTS": " ".join(mutants)}
        serve = ["serve", "soak.app:app", "--allow-host", live, "--allow-host", dead]
        nodes = [
            Node(f"node{number}", serve + ["--token", TOKEN] * (number > 1), folder, env)
            for number in range(1, 4 if database else 3)
        ]
        counter = Node("counter", ["counter", "serve", "--token", TOKEN], folder, env)
        for node in (*nodes, counter):
            stack.callback(node.kill)
        hooks = (f"http://{host}/hook" for host in (live, dead, forbidden))
        made = Rig(history, disk, database, db, app, nodes, counter, env, *hooks)
        made.run("betimes", "counter", "add-site", SITE)
        yield made
