"""The app that the campaign's nodes load."""

import os
from pathlib import Path

from betimes import App
from soak import mutants, tasks
from soak.history import History

for mutant in os.environ["SOAK_MUTANTS"].split():
    mutants.ALL[mutant]()

app = App()
history = History(Path(os.environ["SOAK_HISTORY"]))
tasks.define(app, history)
