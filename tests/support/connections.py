"""An application's own connections to a store's database."""

import itertools
import sqlite3
from contextlib import closing

import psycopg
import sqlalchemy

_aliases = itertools.count()


def is_file(db):
    return not str(db).startswith("postgresql:")


def connect(db, **options):
    return (
        sqlite3.connect(db, timeout=30, **options)
        if is_file(db)
        else psycopg.connect(db, **options)
    )


def sql(db, statement):
    with closing(connect(db)) as connection:
        cursor = connection.execute(statement)
        rows = None if cursor.description is None else cursor.fetchall()
        connection.commit()
        return rows


def sqlalchemy_url(db, on_file="pysqlite", on_server="psycopg"):
    if is_file(db):
        return f"sqlite+{on_file}:///{db}"
    return db.replace("postgresql:", f"postgresql+{on_server}:")


def engine(db, **drivers):
    return sqlalchemy.create_engine(sqlalchemy_url(db, **drivers), poolclass=sqlalchemy.NullPool)


def django_alias(db):
    """Add the database to Django's settings, and return its name there."""
    import django.db
    from django.conf import settings

    if not settings.configured:
        settings.configure(USE_TZ=True)
        django.setup()
    if is_file(db):
        entry = {"ENGINE": "django.db.backends.sqlite3", "NAME": db}
    else:
        url = sqlalchemy.make_url(db)
        entry = {"ENGINE": "django.db.backends.postgresql", "NAME": url.database}
        entry |= {
            "USER": url.username,
            "PASSWORD": url.password,
            "HOST": url.host,
            "PORT": url.port,
        }
    handler, alias = django.db.connections, f"store{next(_aliases)}"
    handler.settings[alias] = handler.configure_settings({"default": entry})["default"]
    return alias
