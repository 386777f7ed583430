"""The HTTP API, as an ASGI application."""

from betimes.server.application import Server

__all__ = ["Server"]
