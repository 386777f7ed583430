"""The ASGI application that `counter serve` runs."""

from betimes.counter.application import CounterApplication
from betimes.counter.tasks import config, jobs

application = CounterApplication(jobs, config.token, config.trusted_proxies, config.mmdb)
