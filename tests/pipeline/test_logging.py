"""Log records from worker processes, and the levels of a service's log."""

import json
import logging
import os
import threading

import pytest

from betimes import Pipeline
from tests.pipeline.support import run_script

log = logging.getLogger("shop")


def test_a_processs_records_reach_the_callers_handlers_whole(caplog):
    def work(item):
        log.debug("too fine")
        log.info("item %s", item, extra={"tags": {"a": [1]}, "lock": threading.Lock()})
        try:
            {}[item]
        except KeyError:
            log.exception("failed")

    caplog.set_level(logging.INFO, "shop")
    Pipeline().map(work, mode="process").run([7])
    info, error = caplog.records
    assert (info.getMessage(), info.funcName, info.tags) == ("item 7", "work", {"a": [1]})
    assert "lock object" in info.lock and info.process != os.getpid()
    assert error.exc_info[0] is KeyError and "{}[item]" in caplog.text


def test_what_a_process_logged_before_it_was_killed_is_not_lost(caplog):
    def work(_):
        log.warning("last words")
        threading.Event().wait()

    Pipeline().map(work, mode="process", timeout=0.3, on_error="skip").run([1])
    assert caplog.messages == ["last words"]


def test_a_handler_that_raises_stops_neither_the_stage_nor_the_other_handlers(caplog, monkeypatch):
    broken = logging.Handler()
    monkeypatch.setattr(log, "handlers", [broken])
    Pipeline().map(lambda n: log.warning(n), mode="process").run("ab")
    assert caplog.messages == ["a", "b"]


CONSOLE = "{'class': 'logging.StreamHandler'}"
FILE = "{'class': 'logging.FileHandler', 'filename': '/dev/stderr'}"


def dict_config(handler, propagate=True):
    loggers = f"{{'shop': {{'handlers': ['h'], 'propagate': {propagate}}}}}"
    return f"dictConfig({{'version': 1, 'handlers': {{'h': {handler}}}, 'loggers': {loggers}}})"


@pytest.mark.parametrize(
    ("where", "code", "times"),
    [
        ("script", "pass", 1),
        ("script", "basicConfig()", 1),
        ("script", dict_config(CONSOLE, propagate=False), 1),
        ("script", "disable()", 0),
        ("module", "basicConfig()", 1),
        ("module", dict_config(CONSOLE), 1),
        ("module", dict_config(FILE, propagate=False), 1),
        ("function", "basicConfig()", 1),
        ("function", dict_config(CONSOLE), 1),
    ],
)
def test_a_record_is_written_once_wherever_logging_is_set_up(site, where, code, times):
    at = {"script": "pass", "module": "pass", "function": "pass", where: code}
    imports = "from logging import *; from logging.config import *"
    (site.folder / "shop.py").write_text(
        f"{imports}\n{at['module']}\n"
        f"def work(_):\n    {at['function']}\n    getLogger('shop').warning('sold out')\n"
    )
    script = f"""
        {imports}
        import betimes, shop
        {at["script"]}
        betimes.Pipeline().map(shop.work, mode="process").run([1])
    """
    assert run_script(site, script)[1].count("sold out") == times


@pytest.mark.parametrize("owner", ["logging.root.handlers[0]", "log"])
def test_a_modules_filter_sees_the_functions_context(site, owner):
    (site.folder / "shop.py").write_text(
        "import contextvars, logging\n"
        "logging.basicConfig(format='%(user)s %(message)s')\n"
        "log, user = logging.getLogger('shop'), contextvars.ContextVar('user')\n"
        f"{owner}.addFilter(lambda record: not setattr(record, 'user', user.get()))\n"
        "def work(name): user.set(name); log.warning('paid')\n"
    )
    script = "import betimes, shop; betimes.Pipeline().map(shop.work, mode='process').run(['ann'])"
    assert run_script(site, script)[1] == "ann paid\n"


def test_a_modules_basic_config_gives_way_to_the_scripts_as_it_does_in_the_caller(site):
    (site.folder / "shop.py").write_text(
        "import logging\nlogging.basicConfig()\ndef work(text): logging.info(text)"
    )
    script = """
        import logging, sys
        logging.basicConfig(stream=sys.stdout, format="%(message)s", level="INFO")
        import betimes, shop
        betimes.Pipeline().map(shop.work, mode="process").run(["paid"])
    """
    assert run_script(site, script) == ("paid\n", "")


def test_records_come_up_through_a_process_that_runs_a_pipeline_of_its_own(caplog):
    inner = Pipeline().map(lambda text: log.warning(text), mode="process")
    Pipeline().map(lambda text: inner.run([text]), mode="process").run(["deep"])
    assert caplog.messages == ["deep"]


APP = """
import logging, betimes
app = betimes.App()

def talk():
    logging.getLogger("shop").info("own info")
    logging.debug("own debug")
    import asyncio
    asyncio.SelectorEventLoop().close()  # It logs its selector, at debug.

app.task(name="thread")(talk)
app.task(name="process", mode="process")(talk)
"""


@pytest.mark.parametrize(
    ("level", "form", "counts"),
    [("info", "text", [2, 0]), ("debug", "json", [2, 2]), ("warning", "text", [0, 0])],
)
def test_a_workers_level_holds_for_its_handlers_loggers_and_spares_libraries_debug(
    site, level, form, counts
):
    (site.folder / "shop.py").write_text(APP)
    worker = site.worker("--log-level", level, "--log-format", form, app="shop:app")
    for task in ("process", "thread"):
        assert site.jobs.wait(site.add(task).id, timeout=20).state == "done"
    assert worker.stop() == 0
    assert [worker.log.count(text) for text in ("own info", "own debug")] == counts
    assert "selector" not in worker.log
    assert form == "text" or all(map(json.loads, worker.log.splitlines()))


def test_a_handler_that_raises_does_not_stop_a_worker(site):
    (site.folder / "shop.py").write_text(f"{APP}\nlogging.root.addHandler(logging.Handler())")
    worker = site.worker(app="shop:app")
    for _ in range(2):
        assert site.jobs.wait(site.add("thread").id, timeout=20).state == "done"
    assert worker.stop() == 0
