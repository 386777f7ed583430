"""Applications change what belongs to the whole process, and the service must not mind."""

import signal
import sys

import pytest

from tests.support import eventually
from tests.support.site import on_both_stores

pytestmark = pytest.mark.recovery

APP = """
import os, signal, socket, time, warnings
from tests.support.village import app

socket.setdefaulttimeout(0.001)
warnings.simplefilter("error")
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: open("ignored", "w").close())
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
if os.path.exists("wait"):
    open("importing", "w").close()
    while not os.path.exists("ignored"):
        time.sleep(0.01)
os.makedirs("elsewhere", exist_ok=True)
os.chdir("elsewhere")
"""


@pytest.fixture(autouse=True)
def meddler(site):
    (site.folder / "meddler.py").write_text(APP)


@on_both_stores
def test_the_server_and_the_worker_work_and_stop_whatever_the_app_sets(site):
    service = site.serve(app="meddler:app")
    id = service.post("/v1/jobs", {"task": "gate", "payload": {"name": "open"}}).json["id"]
    eventually(site.events)
    for role in ("http", "worker"):
        service.child(role).send_signal(signal.SIGPIPE)
    assert service.get("/healthz").status == service.get("/ui").status == 200
    service.signal(signal.SIGINT)
    eventually(lambda: "stopping" in service.log)
    (site.folder / "elsewhere" / "open").touch()
    assert service.process.wait(20) == 0
    assert site.jobs.get(id).state == "done" and len(site.events()) == 1
    assert not any(word in service.log for word in ("Traceback", "ERROR", "Warning"))


def test_a_stop_is_not_lost_to_a_signal_handler_of_an_app_that_is_being_imported(site):
    (site.folder / "wait").touch()
    service = site.start(sys.executable, "-m", "betimes", "worker", "meddler:app", "--grace", "1h")
    eventually((site.folder / "importing").exists)
    assert service.stop() == 0


@on_both_stores
def test_a_default_socket_timeout_in_the_supervisor_does_not_stop_its_children(site):
    """Django's `manage.py betimes` imports the project there."""
    code = "import socket; socket.setdefaulttimeout(0.001); from betimes.cli import main; main()"
    service = site.start(sys.executable, "-c", code, "worker", "meddler:app").ready()
    assert site.jobs.wait(site.add("nap", {"seconds": 0.2}).id, timeout=20).state == "done"
    assert service.stop() == 0 and "ERROR" not in service.log
