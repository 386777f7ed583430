"""The HTTP API, as an ASGI application."""

from betimes.server.asgi import Server

__all__ = ["Server"]
