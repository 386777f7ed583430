import socket

import pytest

from betimes import App
from tests.support import eventually
from tests.support.site import VILLAGE


def one_message(result):
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


def test_start_up_names_the_address_store_and_tasks_and_the_log_names_each_job(site):
    server = site.serve(app="examples.quickstart:app")
    assert f"http://127.0.0.1:{server.port}\n  store   {site.db}\n  tasks   build\n" in server.log
    server.get("/?delay=0.05&operate=build&village=7&house=farm&key=v7")
    eventually(lambda: "job 1 build key='v7' started" in server.log)
    assert "ms late" in server.log
    assert server.out == "village 7 finished its farm\n"
    assert server.stop() == 0


@pytest.mark.parametrize("slow", ["join", "transaction"])
def test_start_up_is_announced_only_once_the_store_has_the_worker_and_its_schedules(site, slow):
    (site.folder / "game.py").write_text(
        "import time, betimes\n"
        "app = betimes.App()\n"
        "@app.task(cron='@yearly')\n"
        "def harvest(): ...\n"
        f"step = app.client.store.{slow}\n"
        f"app.client.store.{slow} = lambda *given: time.sleep(0.3) or step(*given)\n"
    )
    site.worker(app="game:app")
    store = site.app.client.store
    assert len(store.workers()) == 1 and "cron:harvest" in store.settings()


def test_a_taken_port_gives_one_message(site):
    with socket.create_server(("127.0.0.1", 0)) as other:
        for port in (other.getsockname()[1], site.serve().port):
            message = one_message(site.run("serve", "-p", port))
            assert f"port {port}" in message and "in use" in message


@pytest.mark.parametrize("command", [["serve", "-p", "0"], ["worker"]])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot import game: there is no such module"),
        ("\nimport missing_library", "No module named 'missing_library' ("),
        ("\n1 / 0", "game.py, line 2)"),
        ("def (", "SyntaxError"),
        ("import betimes\ngame = betimes.App()", "did you mean game:game?"),
        ("import betimes\napp = betimes.App('no/a.db')", "folder does not exist"),
        ("import betimes\napp = betimes.App()\n@app.task\ndef t(a: 'Gone'): ...", "task t"),
    ],
)
def test_an_app_that_cannot_start_gives_one_message(site, command, source, message):
    if source is not None:
        (site.folder / "game.py").write_text(source)
    assert message in one_message(site.run(*command, "game:app"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-b", "0.0.0.0"], "set --token"),
        (["--token", ""], "--token must"),
        (["--forward", "ftp://a"], "--forward must be an http"),
        (["--forward", "-", "--no-worker"], "drop --no-worker"),
        (["--allow-host", "http://a/"], "is not HOST"),
        (["--grace", "-1"], "must not be negative"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(site, options, message):
    result = site.run("serve", "-p", "0", *options)
    assert result.returncode != 0 and message in result.stderr
    assert not site.db.exists()


def test_an_env_file_sets_options_and_is_loaded_before_the_app(site):
    (site.folder / "game.py").write_text(
        "import os, betimes\napp = betimes.App()\napp.task(name=os.environ['NAME'])(lambda: 0)"
    )
    # As Windows Notepad saves it.
    text = "BETIMES_TOKEN=sesame\r\nBETIMES_DB=live.db\r\nNAME=from_file\r\n"
    (site.folder / ".env.live").write_bytes(text.encode("utf-8-sig"))
    server = site.serve("-e", "live", app="game", env={"NAME": "from_shell"})
    assert "live.db" in server.log and "from_shell" in server.log
    assert server.get("/v1/jobs").status == 401
    assert server.get("/v1/jobs", headers={"Authorization": "Bearer sesame"}).status == 200
    assert "sesame" not in server.log + str([child.cmdline() for child in server.children()])


def test_only_the_flag_moves_an_app_off_the_store_that_it_names(site):
    (site.folder / "game.py").write_text("import betimes\napp = betimes.App('game.db')")
    assert "game.db" in site.serve(app="game.py", env={"BETIMES_DB": "env.db"}).log
    assert "flag.db" in site.serve("--db", "flag.db", app="game:app").log


def test_handlers_enqueue_into_the_store_that_the_flag_names(site):
    server = site.serve("--db", "other.db", app=VILLAGE)
    server.get("/?operate=beat&delay=0&number=1&last=2")
    eventually(lambda: App(site.folder / "other.db").jobs.count(state="done") == 2)
    assert not site.db.exists()


SEEDING = """
import logging.config, betimes
logging.config.dictConfig({"version": 1})
app = betimes.App(%s)
app.task(name="tick", attempts=1)(lambda: 1 / 0).using(key="t", if_exists="once").enqueue()
"""


def test_an_app_that_enqueues_and_sets_up_logging_as_it_is_imported(site):
    (site.folder / "game.py").write_text(SEEDING % "")
    worker = site.worker("--db", "live.db", app="game")
    eventually(lambda: "ZeroDivisionError" in worker.log)
    assert not site.db.exists()
    (site.folder / "game.py").write_text(SEEDING % "'own.db'")
    assert "--db comes too late" in one_message(site.run("worker", "game", "--db", "live.db"))


def test_an_asgi_application_takes_the_job_apis_place(site):
    (site.folder / "page.py").write_text(
        "from starlette.responses import Response\nweb = Response('mine')"
    )
    server = site.serve("--asgi", "page:web")
    assert server.get("/v1/jobs").body == b"mine"
    assert site.jobs.wait(site.add("mark").id, timeout=20).state == "done"
    assert (
        "no ASGI application named 'wbe'" in site.run("serve", "-p0", "--asgi", "page:wbe").stderr
    )
