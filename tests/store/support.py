import shutil
import subprocess
from pathlib import Path

from msgspec.structs import replace

from betimes.model.clock import HOUR, SECOND
from betimes.store import ClaimRequest, NewJob
from tests.support.clocks import START
from tests.support.connections import is_file
from tests.support.databases import postgresql_program

NOW = START * SECOND
FAR = 2**62
FORMATS = Path(__file__).parent / "formats"


def job(delay=0, **fields):
    plain = NewJob("task:a", "a", None, None, "error", 5, NOW + delay * SECOND, 3, HOUR, NOW, "{}")
    return replace(plain, **fields)


def add(store, *jobs):
    (answer,) = store.add([jobs])
    if isinstance(answer, Exception):
        raise answer
    return [each.record.id for each in answer]


def claim(store, worker, limit=100, ahead=0, within=0, queue="task:a"):
    until = store.clock.now() + within * SECOND
    return store.claim(worker, [ClaimRequest(queue, limit, ahead)], until)[0]


def ids(things):
    return [thing.id for thing in things]


def worker_record(store, worker):
    return next(each for each in store.workers() if each.id == worker)


def load(fixture, db):
    """Make `db`, a file's path or a URL, a copy of a saved store."""
    if is_file(db):
        shutil.copy(fixture, db)
    else:
        psql = [postgresql_program("psql"), "-qv", "ON_ERROR_STOP=1", "-f", fixture, db]
        subprocess.run(psql, check=True)


def load_first_release(db):
    load(FORMATS / ("0004.sqlite" if is_file(db) else "0003.sql"), db)
