"""Each way of getting Betimes gives a server that runs a job. These download dependencies."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import eventually
from tests.support.daemons import find
from tests.support.site import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree's files, so that uncommitted changes are tested too."""
    folder = tmp_path / "clone"
    for name in run(
        find("git", "git"), "ls-files", "-co", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test", "commit", "-qm.", cwd=folder)
    return folder


def assert_builds_a_farm(server):
    assert server.get("/?delay=0.1&operate=build&village=7&house=farm").status == 200
    eventually(lambda: "village 7 finished its farm" in server.out)
    assert server.get("/openapi.json").status == 200


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_serves_outside_the_checkout(site, clone, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", site.folder, clone)
    package = next(site.folder.glob("*.whl"), f"git+file://{clone}")
    venv = site.folder / "venv"
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--quiet", "--constraint", clone / "constraints.txt", package)
    shutil.copy(clone / "examples/quickstart.py", site.folder)
    shutil.rmtree(clone)
    del site.env["PYTHONPATH"]
    assert list(venv.glob("lib/*/site-packages/betimes/py.typed"))
    assert_builds_a_farm(site.start(venv / "bin/betimes", "serve", "quickstart", "-p0").ready())


def test_make_run_on_a_fresh_clone(site, clone):
    for name in ("PYTHONPATH", "MAKEFLAGS", "VENV", "SSL_CERT_FILE"):
        site.env.pop(name, None)
    site.env |= {name: os.environ[name] for name in os.environ if name == "SSL_CERT_FILE"}
    server = site.start(find("make", "make"), "-C", clone, "run", env={"BETIMES_PORT": "0"})
    assert_builds_a_farm(server.ready(timeout=500))
    assert (clone / "betimes.db").exists()
