"""The ASGI application that `counter serve` runs."""

from betimes.counter.settings import published
from betimes.counter.tasks import engine
from betimes.counter.web import Web

_settings = published()
web = Web(engine, _settings.token, _settings.trusted, _settings.mmdb)
