"""Save the counter's tables in today's format beside this file, with hits folded and spooled."""

from pathlib import Path

from betimes.counter import sites
from betimes.counter.database import MIGRATIONS
from betimes.counter.jobs import CounterJobs
from tests.counter.test_fold import add, view
from tests.support.formats import save


def fill(app):
    engine = CounterJobs(app)
    with engine.database.write() as db:
        shop = sites.add(db, "shop.example", timezone="Asia/Almaty", block=["spam.example"])
    add(engine, [view(shop, 1, page="/é")])
    engine.spool([view(shop, 1, page="/é"), view(shop, 2, page="/é")])
    return MIGRATIONS.latest


save(Path(__file__).parent, fill)
