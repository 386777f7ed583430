"""The app that workers load. `betimes worker betimes.counter.tasks` starts a further worker."""

from betimes import App
from betimes.counter.config import from_environment
from betimes.counter.jobs import CounterJobs

app, config = App(), from_environment()
jobs = CounterJobs(app, config.retain_days)
