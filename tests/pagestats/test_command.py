import gzip
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest
import sqlalchemy as sa

from betimes import WorkerLost
from betimes.pagestats.page import Entry, Page
from betimes.pagestats.run import as_failed_page
from tests.pagestats.tables import list_pages, sql, stats
from tests.support import eventually
from tests.support.databases import PASSWORD

OUT = "sqlite:///out.db"
# The parser takes time in the square of the depth: for this, far longer than any test may run.
ENDLESS = "<div>" * 1_000_000


def test_every_page_in_a_folder_gets_a_row(pagestats, pages):
    good = ["a.html", "B.HTM", "x.html/deep/c.Html", "a b#%41?'\n.html", "-鱼🐟.html", ".hid.htm"]
    for name in [*good, "notes.txt", "a.html.bak"]:
        (pages / name).parent.mkdir(parents=True, exist_ok=True)
        (pages / name).write_text("<p>fine")
    (pages / "z.htm.GZ").write_bytes(gzip.compress(b"<p>fine"))
    (pages / "empty.html").touch()
    (pages / "binary.html").write_bytes(bytes(range(256)))
    (pages / "oversized.html").write_text("a" * 1001)
    (pages / "corrupt.html.gz").write_text("<p>fine")
    (pages / "missing.html").symlink_to("absent")
    (pages / "outside.html").symlink_to("../out.db")
    (pages / "loop").symlink_to(".")
    os.mkfifo(pages / "unreadable.html")

    output = pagestats(pages, "--out=out.db", "--max-bytes=1000")
    assert "7 measured, 7 with errors" in output
    assert re.search(r"\brows .*\bfiles .*\bparse .*\bwrite ", output, re.S)
    rows = stats(OUT)
    assert [row["id"] for row in rows.values()] == list(range(1, 15))
    assert rows["a.html"]["url"] == (pages / "a.html").as_uri()
    for name in [*good, "z.htm.GZ"]:
        row = rows.pop(name)
        assert (row["text"], row["bytes"], row["error"]) == ("fine", 7, None)
    for name, row in rows.items():
        assert row["error"].startswith(name.partition(".")[0] + ": ") and row["text"] is None


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_rerun_follows_the_folder_and_another_folder_needs_fresh(pagestats, pages, tmp_path):
    # The first is not UTF-8, and is shown as the second is spelled.
    odd = ["caf\udce9.html", "caf\\xe9.html"]
    for name in [*odd, "changed.html", "removed.html", "same.html"]:
        (pages / name).write_text("old")
    pagestats(pages, "--out=out.db")
    before = stats(OUT, by="url")
    assert [row["path"] for row in before.values()].count(odd[1]) == 2

    (pages / "added.html").write_text("added")
    (pages / "changed.html").write_text("changed")
    (pages / "removed.html").unlink()
    assert "2 measured, 0 with errors, 3 unchanged, 1 removed" in pagestats("pages/", "--out", OUT)
    after = stats(OUT, by="url")
    assert [row["text"] for row in after.values()] == ["old", "old", "changed", "old", "added"]
    assert all(after[url]["id"] == before[url]["id"] for url in after.keys() & before.keys())

    (tmp_path / "other").mkdir()
    assert "has no .html or .htm files" in pagestats("other", "--out=out.db", "--fresh", status=1)
    (tmp_path / "other/same.html").write_text("other")
    assert f"holds the pages of {pages}; " in pagestats("other", "--out=out.db", status=1)
    assert stats(OUT, by="url") == after
    pagestats("other", "--out=out.db", "--fresh")
    assert [row["text"] for row in stats(OUT).values()] == ["other"]


def test_a_killed_run_resumes_with_no_row_lost_or_doubled(pagestats, site, db, pages):
    texts = {f"{number:04}.html": str(number) for number in range(900)}
    for name, text in texts.items():
        (pages / name).write_text(text)
    # The last page keeps the run from finishing before it is killed.
    (pages / "last.html").write_text(ENDLESS)
    command = [str(pages), "--out", db, "--timeout=1h", "--rows-workers=2", "--write-workers=3"]
    process = site.start(sys.executable, "-m", "betimes", "pagestats", *command)

    def has_written():
        assert process.process.poll() is None, process.log
        with suppress(sa.exc.DBAPIError):
            return sql(db, "SELECT id FROM page_stats LIMIT 1")

    eventually(has_written, timeout=60)
    process.kill()
    kept = len(stats(db))
    texts["last.html"] = "last"
    (pages / "last.html").write_text("last")
    unchanged = int(re.search(r"(\d+) unchanged", pagestats(*command))[1])
    assert 0 < kept <= unchanged
    assert {name: row["text"] for name, row in stats(db).items()} == texts


def test_markup_that_would_take_hours_is_given_up_on(pagestats, pages):
    for name, html in {"a.html": "a", "b.html": ENDLESS, "c.html": "<span>" * 20_000 + "c"}.items():
        (pages / name).write_text(html)
    pagestats(pages, "--out=out.db", "--timeout=1", "--parse-workers=1")
    assert [row["text"] or row["error"] for row in stats(OUT).values()] == [
        "a",
        "timeout: not parsed within --timeout, 1 s",
        "c",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_markup_that_would_take_gigabytes_is_given_up_on(pagestats, pages):
    # Each paragraph gets its own copy of the unclosed tag, with its long attribute.
    (pages / "a.html").write_text(f"<p><b title={'a' * 1_000_000}>" + "<p>a" * 2000)
    (pages / "b.html").write_text("b")
    pagestats(pages, "--out=out.db", "--parse-workers=1")
    rows = stats(OUT)
    assert rows["a.html"]["error"].startswith("unparsable: ") and rows["b.html"]["text"] == "b"


def test_file_names_do_not_depend_on_the_locale(site, pages):
    (pages / "鱼.html").write_text("fish")
    url = f"sqlite:///{site.folder}/list.db"
    list_pages(url, [(1, None, None, "鱼.html")])
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    settings = {"BETIMES_SOURCE": url, "BETIMES_OUT": url}
    done = site.run("pagestats", "--table=pages", "--root=pages", env=ascii_only | settings)
    assert done.returncode == 0 and "1 of 1" in done.stderr, done.stderr
    assert stats(url)["鱼.html"]["text"] == "fish"


def test_a_page_that_crashes_the_parser_keeps_its_row():
    page = Page(Entry(1, 1, False, None), "a.html", content=b"a")
    assert as_failed_page(30, "parse", page, WorkerLost("killed")).value == Page(
        page.entry, "a.html", error="unparsable: the parser crashed"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent --out=out.db", "there is no folder or SQLite file at"),
        ("pages --out=out.db --table=pages", "--table and --root are for a database"),
        ("list.db --out=out.db --table=pages", "a database needs --table, and --root"),
        ("list.db --out=out.db --table=pages --root=absent", "--root must be a folder"),
        ("list.db --out=list.db --table=page_stats --root=pages", "that this run would write"),
        ("pages/a.html --out=out.db --table=pages --root=pages", "file is not a database"),
        ("pages --out=pages/a.html", "file is not a database"),
        ("pages --out=absent/out.db", "unable to open database file"),
        ("pages --out=pages", "unable to open database file"),
        ("pages --out=:memory:", "--out names no file"),
        ("pages --out=sqlite://out.db", "needs three slashes"),
        (f"pages --out=oracle://me:{PASSWORD}@localhost/a", "not oracle://"),
        (f"pages --out=mysql://me:{PASSWORD}@localhost", "names no database"),
        (f"pages --out=mysql://me:x@{PASSWORD}@localhost/a", "write it as %40"),
        (f"pages --out=mysql://me:{PASSWORD}/a", "--out is not a valid URL"),
        (f"postgresql://me@localhost/a&password={PASSWORD} --out=out.db", "needs a ? before"),
        (f"postgresql:/me:{PASSWORD}@localhost/a --out=out.db", "SOURCE is not a valid URL"),
        (f"me:{PASSWORD}@localhost/a --out=out.db", "SOURCE is not a valid URL"),
    ],
)
def test_bad_input_gets_one_line(pagestats, pages, arguments, message):
    (pages / "a.html").write_text("<p>a page")
    list_pages("sqlite:///list.db", [(1, "", "", "a.html")])
    sql("sqlite:///list.db", "CREATE TABLE page_stats AS SELECT * FROM pages")
    assert message in pagestats(*arguments.split(), status=1)
    assert sorted(os.listdir()) == ["list.db", "pages"]
    assert (pages / "a.html").read_text() == "<p>a page"


@pytest.mark.parametrize("workers", ["0", "-1", "1.5", "many"])
def test_a_bad_number_of_workers_is_refused(pagestats, workers):
    output = pagestats("pages", "--out=out.db", f"--parse-workers={workers}", status=2)
    assert "it must be auto or a number" in output


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_without_the_extra_the_command_says_how_to_get_it():
    done = python(
        "import sys; sys.modules.update(sqlalchemy=None, selectolax=None, w3lib=None)\n"
        "from betimes.cli import main; main(['pagestats', 'pages', '--out=out.db'])"
    )
    assert (done.returncode, done.stderr) == (
        1,
        "Error: pagestats needs more libraries; run: pip install 'betimes[pagestats]'\n",
    )


def test_a_parsing_process_loads_no_database_library():
    done = python("import sys, betimes.pagestats.parse; print('sqlalchemy' in sys.modules)")
    assert done.stdout == "False\n", done.stderr
