import uuid

import pytest

from betimes.pagestats.database import Database
from betimes.pagestats.destination import Destination
from betimes.pagestats.errors import PagestatsError
from betimes.pagestats.page import Entry, Page
from betimes.pagestats.parse import parse
from betimes.pagestats.sources import open_source
from tests.pagestats.tables import list_pages, sql, stats
from tests.support.databases import PASSWORD


def page(id, html="a", **fields):
    return parse(Page(Entry(id, id, False, None), content=html.encode(), **fields))


@pytest.fixture
def claim():
    """Call with a URL to start a run on it, and get the run's `write`."""

    def start(url, source="here", has_text_ids=False, fresh=False):
        database = Database(url, "--out")
        destination = Destination(database, has_text_ids)
        with database.connect() as connection:
            destination.claim(connection, source, fresh)

        def write(*pages):
            with database.connect() as connection:
                destination.write(pages, connection)

        return write

    return start


def test_one_database_is_source_and_destination_and_a_rerun_follows_it(pagestats, db, pages):
    large = "🐟 'fish' \\ %s 鱼 " * 20_000 + "end"
    (pages / "a.html").write_text("<title>Own</title><p>a\0<a href=b>b</a>", "utf-8")
    (pages / "鱼.html").write_text(large, "utf-8")
    list_pages(
        db,
        [
            (0, None, "https://example.com/a", "a.html"),
            (1 << 40, "Listed 🐟", None, "鱼.html"),
            (-3, "", "", "absent.html"),
            (4, None, None, "../pages.db"),
            (5, None, None, None),
        ],
    )
    command = [db, "--table=pages", "--root", pages, "--out", db, "--parse-workers=1"]
    assert "2 measured, 3 with errors, 0 unchanged, 0 removed" in pagestats(*command)
    rows = stats(db, by="id")
    assert rows[0].pop("fingerprint")
    assert rows[0] == {
        "id": 0,
        "url": "https://example.com/a",
        "path": "a.html",
        "title": "Own",
        "encoding": "utf-8",
        "bytes": 38,
        "tag_count": 6,
        "tags": {"html": 1, "head": 1, "title": 1, "body": 1, "p": 1, "a": 1},
        "text": "ab",
        "words": 1,
        "links": 1,
        "semantic_score": 1.0,
        "error": None,
    }
    assert (rows[1 << 40]["title"], rows[1 << 40]["text"]) == ("Listed 🐟", large)
    assert [rows[id]["error"][:7] for id in (-3, 4, 5)] == ["missing", "outside", "missing"]
    assert len(sql(db, "SELECT id FROM page_stats WHERE tags IS NULL AND words IS NULL")) == 3

    (pages / "absent.html").write_text("found")
    sql(db, "UPDATE pages SET title = 'Renamed' WHERE id = 0")
    sql(db, "UPDATE pages SET id = -9, path = 'a.html' WHERE id = 4")
    assert "3 measured, 1 with errors, 1 unchanged, 1 removed" in pagestats(*command)
    rows = stats(db, by="id")
    assert list(rows) == [-9, -3, 0, 5, 1 << 40]
    assert (rows[-9]["text"], rows[-3]["text"], rows[0]["title"]) == ("ab", "found", "Renamed")


def test_text_ids_and_awkward_text_are_stored(claim, db):
    claim(db)(page(1))
    write = claim(db, has_text_ids=True, fresh=True)
    write(page("a", "<x\0y>", path="nul\0.html"), page("A", path="caf\udce9"), page("🐟"))
    rows = stats(db, by="id")
    assert {id: row["path"] for id, row in rows.items()} == {
        "a": "nul\ufffd.html",
        "A": "caf\\xe9",
        "🐟": None,
    }
    assert rows["a"]["tags"]["x\ufffdy"] == 1


def test_only_the_newest_run_can_write_and_a_refused_one_changes_nothing(claim, db):
    first = claim(db)
    first(page(1))
    with pytest.raises(PagestatsError, match="holds the pages of here"):
        claim(db, source="there")
    with pytest.raises(PagestatsError, match="holds ids of another type"):
        claim(db, has_text_ids=True)
    first(page(2))
    claim(db)(page(3))
    with pytest.raises(PagestatsError, match="a newer run has taken over"):
        first(page(4))
    assert list(stats(db, by="id")) == [1, 2, 3]


def test_a_row_too_large_for_mysql_gets_a_reason(claim, mariadb):
    url = mariadb.create_database()
    # Each quote doubles when it is escaped.
    claim(url)(page(1, "'" * 8_400_000), page(2, "a" * 8_400_000))
    rows = stats(url, by="id")
    assert "max_allowed_packet is 16,777,216" in rows[1]["error"]
    assert len(rows[2]["text"]) == 8_400_000


@pytest.mark.parametrize(
    ("id_type", "id"),
    [("uuid", str(uuid.UUID(int=7))), ("numeric(10)", 7), ("varchar(9)", "007")],
)
def test_rows_are_found_by_any_usual_kind_of_id(db, pages, id_type, id):
    list_pages(db, [(id, "t", "u", "p")], id_type)
    source = open_source(db, "pages", str(pages))
    assert list(source.listing()) == [(str(id), id)]
    with source.connect() as connection:
        (found,) = source.rows([Entry(id, id, False, None)], connection)
        sql(db, "DELETE FROM pages")
        (deleted,) = source.rows([found.entry], connection)
    assert (found.title, found.url, found.path, found.error) == ("t", "u", "p", None)
    assert deleted.error == "missing: the row was deleted during the run"


def test_a_view_in_a_schema_is_a_source(postgresql, pages):
    url = postgresql.create_database()
    sql(url, "CREATE SCHEMA crawl")
    sql(url, """CREATE VIEW crawl."My Pages" ("ID", title, url, path) AS SELECT 1, '', '', ''""")
    source = open_source(url.replace("postgresql:", "postgres:"), "crawl.My Pages", str(pages))
    assert list(source.listing()) == [("1", 1)]


def test_a_table_that_is_not_ours_is_left_alone(pagestats, db, pages):
    (pages / "a.html").write_text("a")
    sql(db, "CREATE TABLE page_stats (id integer)")
    sql(db, "INSERT INTO page_stats VALUES (7)")
    assert "did not make" in pagestats(pages, "--out", db, "--fresh", status=1)
    assert sql(db, "SELECT * FROM page_stats") == [{"id": 7}]


def test_a_bad_source_table_is_refused_before_anything_is_written(pagestats, db, pages, tmp_path):
    def refusal(table="pages"):
        return pagestats(db, "--table", table, "--root", pages, "--out=out.db", status=1)

    sql(db, "CREATE TABLE narrow (id integer, path text)")
    assert "absent" in refusal("absent")
    assert "has no column title, url" in refusal("narrow")
    list_pages(db, [])
    assert "has no rows" in refusal()
    sql(db, "INSERT INTO pages (id) VALUES (1), (2), (1)")
    assert "has the id 1 twice" in refusal()
    sql(db, "UPDATE pages SET id = NULL")
    assert "has the id NULL" in refusal()
    assert not (tmp_path / "out.db").exists()


@pytest.mark.parametrize("server", ["postgresql", "mariadb"])
def test_a_refused_connection_shows_no_password(pagestats, pages, server, request):
    (pages / "a.html").write_text("a")
    url = request.getfixturevalue(server).create_database()
    url += "" if "?" in url else "?sslmode=disable"
    for wrong in [
        url.replace(PASSWORD, PASSWORD + "x"),
        url.replace(f":{PASSWORD}", "") + f"&password={PASSWORD}x",
        url.replace("/test", "/absent"),
        url + "&unknown=1",
    ]:
        assert "cannot connect to" in pagestats(pages, "--out", wrong, status=1)


def test_a_database_that_cannot_hold_every_text_is_refused(claim, postgresql):
    with pytest.raises(PagestatsError, match="has the encoding LATIN1"):
        claim(postgresql.create_database("ENCODING 'LATIN1' TEMPLATE template0"))
