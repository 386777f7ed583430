"""The peers' own environments, which are made on first use, and the versions in them."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

from tests.support.daemons import find
from tests.support.databases import postgresql_program

PEERS = Path(__file__).parent / "peers"
PYTHON = PEERS / ".venv/bin/python"
_DEBIAN = {"node": "nodejs"}
_ASKED = {
    "Redis": ("redis-server", "-v"),
    "beanstalkd": ("beanstalkd", "-v"),
    "Node": ("node", "-v"),
    "PostgreSQL": ("postgres", "-V"),
    "nginx": ("nginx", "-v"),
    "GoAccess": ("goaccess", "-V"),
}


class Missing(Exception):
    """A part cannot run on this machine as it is."""


def require(programs: Iterable[str]) -> None:
    if absent := sorted({program for program in programs if not shutil.which(program)}):
        packages = " ".join(_DEBIAN.get(program, program) for program in absent)
        raise Missing(f"it needs {', '.join(absent)}; on Debian, run: apt-get install {packages}")


def python_peers() -> None:
    pip = [PYTHON, "-m", "pip", "install", "--no-compile", "--no-deps", "-r", "requirements.txt"]
    _install("requirements.txt", ".venv", [sys.executable, "-m", "venv", "--clear", ".venv"], pip)


def node_peers() -> None:
    # package.json pins every package. A lock file would add the registry's address.
    options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
    _install("package.json", "node_modules", ["npm", "install", *options])


@cache
def version(name: str) -> str:
    """A peer's or a server's name, with its version."""
    if name in _ASKED:
        program, option = _ASKED[name]
        path = postgresql_program(program) if name == "PostgreSQL" else find(program, program)
        said = subprocess.check_output([path, option], text=True, stderr=subprocess.STDOUT)
        return f"{name} {re.findall(r'[0-9]+(?:[.][0-9]+)+', said)[0]}"
    pins = dict(
        line.lower().split("==") for line in (PEERS / "requirements.txt").read_text().split()
    )
    pins |= json.loads((PEERS / "package.json").read_text())["dependencies"]
    return f"{name} {pins.get(name.lower()) or metadata.version(name)}"


def _install(pins: str, folder: str, *commands: Sequence[str | Path]) -> None:
    stamp, wanted = PEERS / folder / ".pins", (PEERS / pins).read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"  installing the peers in {pins}", flush=True)
        for command in commands:
            if (
                done := subprocess.run(command, cwd=PEERS, capture_output=True, text=True)
            ).returncode:
                raise Missing(f"{pins} could not be installed:\n{done.stdout}{done.stderr}")
        stamp.write_text(wanted)
