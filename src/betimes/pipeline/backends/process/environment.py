"""What a new process takes from its parent, noted before a function has had time to change it."""

import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import NamedTuple


def existing_folder(wanted: str | os.PathLike[str]) -> str:
    """`wanted` as an absolute path. If it has been deleted, the nearest thing that has not."""
    for folder in (wanted, _FIRST_FOLDER, os.curdir):
        with suppress(OSError):
            if os.path.isdir(path := os.path.abspath(folder)):
                return path
    return os.sep


_FIRST_FOLDER = os.environ.get("PWD", os.sep)
_FIRST_FOLDER = existing_folder(os.curdir)


class Environment(NamedTuple):
    folder: str
    path: list[str]
    variables: dict[str, str]
    module_files: dict[str, str | None]
    """The file of each imported module, or None for a package that has none."""

    @staticmethod
    def now(folder: str | os.PathLike[str] = os.curdir) -> "Environment":
        folder = existing_folder(folder)
        # A relative entry that has been searched still means the folder that it meant then.
        path = [
            os.path.join(folder, getattr(sys.path_importer_cache.get(entry), "path", entry))
            for entry in map(str, sys.path)
        ]
        return Environment(
            folder, list(map(os.path.normpath, path)), dict(os.environ), _module_files()
        )


def _module_files() -> dict[str, str | None]:
    files = {}
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), ModuleType) and name not in sys.stdlib_module_names:
            # Any ordinary access would make a lazy module load.
            file = object.__getattribute__(module, "__dict__").get("__file__")
            files[name] = file if isinstance(file, str) else None
    packages = {name.rpartition(".")[0] for name in files}
    return {name: file for name, file in files.items() if file or name in packages}


class ModuleFinder(NamedTuple):
    """Finds modules of the parent's that are not on `sys.path`, as in pytest's importlib mode."""

    files: dict[str, str | None]

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self.files:
            return None
        if (file := self.files[name]) is None:
            return ModuleSpec(name, None, is_package=True)
        return spec_from_file_location(name, file)
