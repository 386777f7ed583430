"""An app reaches another process by name: that process imports it."""

import importlib
import pickle
import sys
import traceback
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


def importing_module() -> str | None:
    """The module whose import has led to this call, unless that is the main script."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "<module>":
            name: str = frame.f_globals.get("__name__", "")
            return name if name in sys.modules and not name.startswith("__") else None
    return None


def load_app(module: str, attribute: str, address: str, task_modules: list[str]) -> Any:
    app = getattr(importlib.import_module(module), attribute)
    for name in task_modules:
        importlib.import_module(name)
    if app.client.store.address != address:
        app.client.redirect(address)
    return app


def load_task(app: Any, name: str) -> Any:
    if name not in app.tasks:
        raise LookupError(
            f"a new process does not find the task {name}; define it at the top level of a module "
            "that can be imported, not in the main script or in a function that runs later"
        )
    return app.tasks[name]
