"""Looks into a database as another program would."""

import json

import sqlalchemy as sa


def sql(url, statement, parameters=None):
    url = url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        result = connection.execute(sa.text(statement), parameters)
        return [dict(row) for row in result.mappings()] if result.returns_rows else None


def stats(url, by="path"):
    rows = sql(url, "SELECT * FROM page_stats ORDER BY id")
    for row in rows:
        if isinstance(row["tags"], str):
            row["tags"] = json.loads(row["tags"])
    keyed = {row[by]: row for row in rows}
    assert len(keyed) == len(rows), "a row is doubled"
    return keyed


def list_pages(url, rows, id_type="bigint"):
    """Make the source table, `pages`, from (id, title, url, path)."""
    charset = " CHARSET utf8mb4" if url.startswith("mysql") else ""
    sql(url, f"CREATE TABLE pages (id {id_type}, title text, url text, path text){charset}")
    for row in rows:
        sql(url, "INSERT INTO pages VALUES (:a, :b, :c, :d)", dict(zip("abcd", row, strict=True)))
