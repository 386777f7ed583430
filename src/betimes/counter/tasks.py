"""The app that workers load. `betimes worker betimes.counter.tasks` adds one."""

from betimes import App
from betimes.counter.engine import Engine
from betimes.counter.settings import published

app = App()
engine = Engine(app, published().retain)
