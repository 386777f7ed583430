"""The store for a cluster: any number of processes on one PostgreSQL database."""

from betimes.store.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
