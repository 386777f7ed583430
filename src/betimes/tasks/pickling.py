"""An app reaches another process by name: that process imports it."""

import importlib
import pickle
import sys
from typing import Any


def find(app: object) -> tuple[str, str]:
    """The module and the name under which an app can be imported."""
    for name, module in list(sys.modules.items()):
        if name != "__main__":
            for attribute, value in list(getattr(module, "__dict__", {}).items()):
                if value is app:
                    return name, attribute
    raise pickle.PicklingError(
        "an App and its tasks can go to another process only if the App is a global of a module "
        "that can be imported"
    )


def load_app(module: str, attribute: str, address: str) -> Any:
    app = getattr(importlib.import_module(module), attribute)
    if app.client.store.address != address:
        app.client.redirect(address)
    return app


def load_task(app: Any, name: str) -> Any:
    return app.tasks[name]
