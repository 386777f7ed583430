"""The tables that a run writes, and a page as a row."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql

from betimes.pagestats.database import storable
from betimes.pagestats.page import Page
from betimes.pagestats.sources import MAX_ID_LENGTH

# MySQL's TEXT ends at 64 KB, and a server's defaults may lack emoji or transactions.
_TEXT = sa.Text().with_variant(mysql.LONGTEXT(), "mysql")
_MYSQL: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_engine": "InnoDB"}
_JSON = sa.JSON(none_as_null=True).with_variant(postgresql.JSONB(none_as_null=True), "postgresql")
# Only a key spelled INTEGER is SQLite's own row id, which needs no second index.
_INTEGER_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TEXT_ID = sa.String(MAX_ID_LENGTH).with_variant(
    mysql.VARCHAR(MAX_ID_LENGTH, collation="utf8mb4_bin"), "mysql"
)
_MEASURES = ("encoding", "tag_count", "tags", "text", "words", "links", "semantic_score")

OWNER = sa.Table(
    "page_stats_owner",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("source", _TEXT),
    sa.Column("run", sa.String(32)),
    **_MYSQL,
)
"""One row: the source that `page_stats` describes, and the run that may write to it."""


def page_stats(has_text_ids: bool) -> sa.Table:
    id_type = _TEXT_ID if has_text_ids else _INTEGER_ID
    return sa.Table(
        "page_stats",
        sa.MetaData(),
        sa.Column("id", id_type, primary_key=True, autoincrement=False),
        sa.Column("url", _TEXT),
        sa.Column("path", _TEXT),
        sa.Column("title", _TEXT),
        sa.Column("encoding", sa.String(40)),
        sa.Column("bytes", sa.BigInteger),
        sa.Column("tag_count", sa.Integer),
        sa.Column("tags", _JSON),
        sa.Column("text", _TEXT),
        sa.Column("words", sa.Integer),
        sa.Column("links", sa.Integer),
        sa.Column("semantic_score", sa.Double),
        sa.Column("error", _TEXT),
        sa.Column("fingerprint", sa.String(32)),
        **_MYSQL,
    )


def as_row(page: Page) -> dict[str, Any]:
    stats = page.stats
    return {
        "id": page.entry.id,
        "url": page.url,
        "path": storable(page.path),
        "title": page.title or (stats and stats.title),
        "bytes": page.size,
        "error": storable(page.error),
        # With no fingerprint, a page that failed is tried again by the next run.
        "fingerprint": page.fingerprint if stats else None,
    } | {name: stats and getattr(stats, name) for name in _MEASURES}
