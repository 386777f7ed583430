"""The app that the campaign's nodes load."""

import os
from pathlib import Path

from betimes import App
from soak import tasks
from soak.history import History

for mutant in os.environ["SOAK_MUTANTS"].split():
    # Only if needed: it imports all of the engine, and nodes start hundreds of times.
    from soak import mutants

    mutants.ALL[mutant]()

app = App()
history = History(Path(os.environ["SOAK_HISTORY"]))
tasks.define(app, history)
