"""A small tmpfs for the store, in a mount namespace that ends with the campaign."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SIZE = 1 << 30

_MARGIN = 8 << 20
_INSIDE = "SOAK_HAS_NAMESPACE"


def enter_namespace() -> str | None:
    """Run this command again in a namespace of its own, or say why that is not possible."""
    if _INSIDE in os.environ:
        return None
    if shutil.which("unshare") is None:
        return "there is no unshare"
    # The user keeps their own id, because PostgreSQL refuses to run as root.
    as_user = ["--user", "--map-current-user", "--keep-caps"] if os.geteuid() else []
    unshare = ["unshare", *as_user, "--mount"]
    with tempfile.TemporaryDirectory() as folder:
        trial = subprocess.run([*unshare, *_mount(folder)], capture_output=True, text=True)
    if trial.returncode:
        return trial.stderr.strip()
    os.execvpe(
        "unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], os.environ | {_INSIDE: "1"}
    )


def _mount(folder: str) -> list[str]:
    return ["mount", "-t", "tmpfs", "-o", f"size={SIZE}", "soak", folder]


class Volume:
    def __init__(self, path: Path, is_mounted: bool) -> None:
        self.path = path
        self.is_mounted = is_mounted

    @contextmanager
    def full(self) -> Iterator[None]:
        assert self.is_mounted, "only the campaign's own volume may be filled"
        filler = self.path / "filler"
        try:
            # Shrinking is quicker than writing. It is refused if the store has outgrown the margin.
            self._resize(shutil.disk_usage(self.path).used + _MARGIN, check=False)
            with filler.open("wb", buffering=0) as file:
                try:
                    while True:
                        file.write(bytes(1 << 20))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            yield
        finally:
            filler.unlink()
            self._resize(SIZE, check=True)

    def _resize(self, size: int, *, check: bool) -> None:
        # The present options may name users who are unknown in this namespace.
        command = ["mount", "--options-mode=ignore", "-o", f"remount,size={size}", self.path]
        subprocess.run(command, check=check)


@contextmanager
def volume() -> Iterator[Volume]:
    """Outside a namespace, a plain folder."""
    with tempfile.TemporaryDirectory(prefix="betimes-volume-", dir="/tmp") as folder:
        if is_mounted := _INSIDE in os.environ:
            subprocess.run(_mount(folder), check=True)
        try:
            # The database server may run as another user.
            os.chmod(folder, 0o1777)
            yield Volume(Path(folder), is_mounted)
        finally:
            if is_mounted:
                subprocess.run(["umount", "--lazy", folder], check=True)
