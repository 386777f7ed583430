import re
import subprocess
import tempfile
from pathlib import Path

from betimes import App
from tests.support import databases


def save(folder, fill):
    """Keep a store of each kind that `fill` has filled, named for the version that it returns."""
    with tempfile.TemporaryDirectory() as scratch:
        app = App(Path(scratch, "betimes.db"))
        if not (path := folder / f"{fill(app):04}.sqlite").exists():
            app.client.store.backup(path)
    with databases.postgresql() as server:
        app = App(server.create_database())
        if not (path := folder / f"{fill(app):04}.sql").exists():
            command = [databases.postgresql_program("pg_dump"), "--no-owner", app.db]
            dump = subprocess.check_output(command, text=True)
            path.write_text(re.sub(r"^(--.*|\\(un)?restrict .*|)\n", "", dump, flags=re.M))
