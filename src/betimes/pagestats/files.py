"""The `files` stage: a page's bytes, from inside the root and within the size limit."""

import gzip
import hashlib
import io
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from betimes.pagestats.page import BadPage, Page

# Raise this when a measure changes its meaning, so that a rerun measures every page again.
_MEASURES_VERSION = 1
# O_PATH, where it exists, also passes through folders that may be entered but not listed.
_ENTER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY


@dataclass(frozen=True)
class Files:
    root: str
    """Absolute, with no symbolic link in it."""
    max_bytes: int

    def load(self, page: Page) -> list[Page]:
        """The page with its content or its error, or nothing if its row is up to date."""
        if page.error:
            return [page]
        try:
            if not page.path or "\0" in page.path:
                raise BadPage("missing: the row names no file")
            # A source's paths are UTF-8, whatever this process's locale is.
            path = os.fsdecode(page.path.encode(errors="surrogateescape"))
            real = os.path.realpath(os.path.join(self.root, path))
            with self._locate(real) as (folder, name):
                # Taken before reading, so that a change during the read shows on the next run.
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                fingerprint = _fingerprint(page, real, status)
                if fingerprint == page.entry.fingerprint:
                    return []
                content = self._read(folder, name, status)
            if content.startswith(b"\x1f\x8b") or page.path.lower().endswith(".gz"):
                content = self._unzip(content)
        except BadPage as error:
            return [replace(page, error=str(error))]
        except (FileNotFoundError, NotADirectoryError):
            return [replace(page, error="missing: there is no such file")]
        except OSError as error:
            return [replace(page, error=f"unreadable: {error.strerror}")]
        return [replace(page, content=content, size=len(content), fingerprint=fingerprint)]

    @contextmanager
    def _locate(self, real: str) -> Iterator[tuple[int, str]]:
        """Give the open folder that holds the file, and the file's name in it."""
        inside = os.path.join(self.root, "")
        if not f"{real}/".startswith(inside):
            raise BadPage("outside: the path leads out of the root")
        *parents, name = real[len(inside) :].split("/")
        folder = os.open(self.root, _ENTER)
        try:
            # Step by step, so that a link made since the path was resolved is not followed either.
            for parent in parents:
                outer, folder = folder, os.open(parent, _ENTER | os.O_NOFOLLOW, dir_fd=folder)
                os.close(outer)
            yield folder, name or "."
        finally:
            os.close(folder)

    def _read(self, folder: int, name: str, status: os.stat_result) -> bytes:
        if not stat.S_ISREG(status.st_mode):
            raise BadPage("unreadable: not a regular file")
        if status.st_size > self.max_bytes:
            raise BadPage(f"oversized: {status.st_size:,} bytes; --max-bytes is {self.max_bytes:,}")
        # Without O_NONBLOCK, a FIFO put in the file's place would hold this thread for ever.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(name, flags, dir_fd=folder), "rb") as file:
            return file.read(status.st_size) or b""

    def _unzip(self, content: bytes) -> bytes:
        plain = io.BytesIO()
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
                while piece := file.read(1 << 20):
                    plain.write(piece)
                    if plain.tell() > self.max_bytes:
                        raise BadPage(f"oversized: unzips to over --max-bytes, {self.max_bytes:,}")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadPage(f"corrupt: bad gzip data ({error})") from None
        return plain.getvalue()


def _fingerprint(page: Page, real: str, status: os.stat_result) -> str:
    # Copying tools restore mtime, but none can restore ctime.
    file = (real, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    facts = ascii((_MEASURES_VERSION, page.path, page.url, page.title, file))
    return hashlib.blake2b(facts.encode(), digest_size=16).hexdigest()
