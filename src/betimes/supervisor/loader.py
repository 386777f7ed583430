"""Finding the user's app."""

import importlib
import os
import sys
import traceback
from typing import Any

from betimes.app import App
from betimes.supervisor.config import StartError

_FOLDER = os.getcwd()
"""Where the command was run. The app may change folder as it is imported."""


def load_app(target: str | None, db: str | None) -> App:
    """The app named `module:app`, or an empty one. `db` overrides the store that it names."""
    if target is None:
        return App(db)
    module, _, name = target.partition(":")
    module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    if db is not None:
        # Set before the import, which may enqueue. Handlers' subprocesses inherit it too.
        db = os.environ["BETIMES_DB"] = App(db).client.store.address
    namespace = _import(module)
    app = namespace.get(name or "app")
    if not isinstance(app, App):
        apps = [f"{module}:{found}" for found, value in namespace.items() if isinstance(value, App)]
        advice = f"did you mean {apps[0]}?" if apps else "it needs one, such as `app = App()`"
        raise StartError(f"{module} has no betimes.App named {name or 'app'!r}; {advice}")
    for task in app.tasks.values():
        try:
            _ = task.arguments
        except TypeError as error:
            raise StartError(f"cannot read the annotations of task {task.name}: {error}") from None
    if db is not None and app.client.store.address != db:
        if app.client.store.has_connected:
            raise StartError(
                f"{module} used its own store, {app.client.store.location}, while it was imported, "
                "so --db comes too late; let App() take its store from BETIMES_DB"
            )
        app.client.redirect(db)
    return app


def load_asgi(target: str) -> Any:
    module, _, name = target.partition(":")
    if not callable(application := _import(module).get(name)):
        raise StartError(f"{module} has no ASGI application named {name!r}; write MODULE:NAME")
    return application


def _import(module: str) -> dict[str, Any]:
    sys.path.insert(0, _FOLDER)
    try:
        return vars(importlib.import_module(module))
    except (Exception, SystemExit) as error:
        raise StartError(f"cannot import {module}: {_cause(module, error)}") from None


def _cause(module: str, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
        return f"there is no such module in {_FOLDER} or on Python's path"
    cause = f"{type(error).__name__}: {error}"
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.startswith(_FOLDER) and "site-packages" not in frame.filename
    ]
    return f"{cause} ({own[-1].filename}, line {own[-1].lineno})" if own else cause
