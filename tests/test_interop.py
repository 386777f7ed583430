"""The HTTP API as others meet it."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import eventually
from tests.support.daemons import find, free_port, is_listening
from tests.support.site import ROOT, request

pytestmark = pytest.mark.interop


@pytest.mark.parametrize("language", ["php", "ruby"])
def test_the_example_schedules_cancels_and_verifies(site, language):
    program, port = find(language, {"php": "php-cli"}.get(language, language)), free_port()
    script = ROOT / "examples" / {"php": "timers.php", "ruby": "timers.rb"}[language]
    site.env["BETIMES_TOKEN"] = "sesame"
    server = site.serve("--forward", f"http://127.0.0.1:{port}/", app=None)
    site.env["BETIMES_URL"] = f"http://127.0.0.1:{server.port}"
    site.env["SECRET"] = site.run("secret").stdout.strip()
    # Deliveries now bear two signatures, and the receiver's is the second.
    site.run("secret", "--rotate")
    listening = ["-S", f"127.0.0.1:{port}", script] if language == "php" else [script, str(port)]
    receiver = site.start(program, *listening)
    eventually(lambda: is_listening(port))
    assert b"s were left" in subprocess.check_output([program, script], env=site.env)
    assert site.jobs.wait("v7:farm", 20).state == "done"
    assert site.jobs.get("v7:mill").state == "cancelled" and "finished the farm" in receiver.log
    forged = {"webhook-timestamp": str(int(time.time())), "webhook-signature": "v1,AAAA"}
    assert request(port, "POST", "/", {"data": {"house": "mill"}}, forged).status == 401


def test_generated_requests_get_only_the_answers_that_are_described(site):
    # With no worker, no job that is made up here is ever delivered.
    server = site.serve("--no-worker", "--token", "sesame", "--forward", "http://127.0.0.1:9/")
    owner = {"Authorization": "Bearer sesame"}
    server.post("/v1/jobs", [{"task": "a", "key": str(n)} for n in range(300)], headers=owner)
    # A well-formed request may be refused, for a task that is unknown or a key that was used.
    checks = ("--checks", "all", "--exclude-checks", "positive_data_acceptance")
    command = [
        Path(sys.executable).with_name("schemathesis"),
        *("run", f"http://127.0.0.1:{server.port}/openapi.json", *checks),
        *("--header", "Authorization: Bearer sesame", "--seed", "1", "--max-examples", "50"),
        *("--phases", "examples,coverage,fuzzing,stateful", "--suppress-health-check", "all"),
    ]
    done = subprocess.run(command, cwd=site.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    # Ids are never reused, so this shows that many requests were good enough to be stored.
    last = server.post("/v1/jobs", {"task": "last"}, headers=owner)
    assert last.json["id"] > 305 and "Traceback" not in server.log, done.stdout
