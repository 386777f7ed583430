import gzip
import os
import tempfile
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from betimes.pagestats.files import Files
from betimes.pagestats.page import Entry, Page
from betimes.pagestats.sources import Folder

ENTRY = Entry(1, 1, False, None)
ZIPPED = gzip.compress(b"<p>a")


def load(root, path, max_bytes=1000):
    (page,) = Files(str(root), max_bytes).load(Page(ENTRY, str(path)))
    return page.error or page.content


def test_no_path_leaves_the_root(pages):
    # Its name starts with the root's, which a comparison of strings would take for inside.
    private = pages.with_name("pages-private")
    private.mkdir()
    (private / "a.html").write_text("secret")
    (pages / "file.html").symlink_to(private / "a.html")
    (pages / "folder").symlink_to(private)
    for path in [
        "../pages-private/a.html",
        "../pages-private/absent.html",
        private / "a.html",
        "file.html",
        "folder/a.html",
        "folder/../pages-private/a.html",
    ]:
        assert load(pages, path) == "outside: the path leads out of the root"


@pytest.mark.parametrize("path", ["file.html", "folder/a.html"])
def test_a_link_made_just_after_the_check_is_not_followed(pages, monkeypatch, path):
    (pages.parent / "a.html").write_text("secret")
    (pages / "file.html").symlink_to("../a.html")
    (pages / "folder").symlink_to("..")
    monkeypatch.setattr(os.path, "realpath", os.path.abspath)
    assert load(pages, path).startswith(("missing: ", "unreadable: "))


def test_any_path_that_ends_inside_the_root_is_read(pages):
    (pages / "sub").mkdir()
    (pages / "a.html").write_text("a")
    (pages / "sub/link.html").symlink_to("../a.html")
    for path in ["./a.html", "sub/../a.html", "sub/link.html", pages / "a.html"]:
        assert load(pages, path) == b"a"
    assert load("/", pages / "a.html") == b"a"


@pytest.mark.parametrize(
    ("name", "content", "result"),
    [
        ("a.HTML.GZ", ZIPPED, b"<p>a"),
        ("a.html", ZIPPED, b"<p>a"),
        ("a.html", b"a" * 1000, b"a" * 1000),
        ("a.html.gz", gzip.compress(b"a" * 1000), b"a" * 1000),
        ("a.html", b"a" * 1001, "oversized: 1,001 bytes; --max-bytes is 1,000"),
        ("a.html.gz", gzip.compress(b"a" * 1001), "oversized: "),
        ("a.html.gz", b"<p>a", "corrupt: "),
        ("a.html.gz", ZIPPED[:-5], "corrupt: "),
        ("a.html.gz", ZIPPED[:10] + b"\xff" * 20, "corrupt: "),
        ("a.html.gz", ZIPPED[:-8] + bytes(8), "corrupt: "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_unzipped_and_held_to_the_limit(pages, name, content, result):
    (pages / name).write_bytes(content)
    loaded = load(pages, name)
    assert loaded == result if isinstance(result, bytes) else loaded.startswith(result)


def test_a_gzip_bomb_is_refused_without_being_unzipped(pages):
    (pages / "a.html.gz").write_bytes(gzip.compress(bytes(1_000_000)) * 500)
    tracemalloc.start()
    try:
        assert load(pages, "a.html.gz", 1_000_000).startswith("oversized: unzips to over")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_what_is_not_a_file_gets_a_reason(pages):
    os.mkfifo(pages / "fifo.html")
    (pages / "loop.html").symlink_to("loop.html")
    (pages / "dangling.html").symlink_to("absent.html")
    for path in ["fifo.html", "loop.html", ".", "a" * 5000]:
        assert load(pages, path).startswith("unreadable: ")
    for path in ["absent.html", "dangling.html", "fifo.html/a.html", "", "a\0.html"]:
        assert load(pages, path).startswith("missing: ")


@contextmanager
def without_privilege():
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_forbidden_file_or_folder_gets_a_reason():
    # No other user may enter pytest's own folders.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        root = Path(name).resolve()
        root.chmod(0o755)
        (root / "a.html").touch(mode=0)
        (root / "shut").mkdir(mode=0)
        with without_privilege():
            assert load(root, "a.html") == "unreadable: Permission denied"
            folder = Folder(name)
            found = folder.rows([replace(ENTRY, ref=ref) for _, ref in folder.listing()], None)
    assert {page.path: page.error for page in found} == {
        "a.html": None,
        "shut/": "unreadable: cannot list this folder",
    }


def test_a_page_is_skipped_only_while_its_file_and_its_row_are_unchanged(pages):
    file, files = pages / "a.html", Files(str(pages), 1000)
    file.write_text("old")
    (first,) = files.load(Page(ENTRY, "a.html"))
    again = Page(replace(ENTRY, fingerprint=first.fingerprint), "a.html")
    assert files.load(again) == []
    assert files.load(replace(again, title="new")) and files.load(replace(again, url="new"))
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("new")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [page.content for page in files.load(again)] == [b"new"]
