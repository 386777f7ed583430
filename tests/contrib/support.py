"""A real project. DJANGO_PYTHON names an interpreter with another Django than this one's."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from textwrap import dedent
from urllib.parse import unquote, urlsplit

PYTHON = os.environ.get("DJANGO_PYTHON", sys.executable)
PRELUDE = """
import asyncio, datetime, time, django
django.setup()
from django.db import transaction
from django.utils import timezone
from shop import letters, tasks
from shop.models import Note

def finished(result):
    for _ in range(3000):
        result.refresh()
        if result.is_finished:
            return result
        time.sleep(0.01)
    raise AssertionError(result)

def notes():
    return list(Note.objects.order_by("id").values_list("text", flat=True))
"""


def python(site, *arguments, status=0):
    done = subprocess.run(
        [PYTHON, *arguments], cwd=site.folder, env=site.env, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


class Project:
    def __init__(self, site):
        self._site = site
        self.python = partial(python, site)
        shutil.copytree(Path(__file__).parent / "project", site.folder, dirs_exist_ok=True)
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(site.db)}
        if site.url:
            url = urlsplit(site.env.pop("BETIMES_DB"))
            database = {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:]}
            database |= {"USER": url.username, "HOST": url.hostname, "PORT": url.port}
            database["PASSWORD"] = unquote(url.password)
        self.configure(database)
        site.env["DJANGO_SETTINGS_MODULE"] = "settings"
        self.python("manage.py", "migrate", "--run-syncdb")

    def configure(self, database):
        self.database, self._site.env["DATABASE"] = database, json.dumps(database)

    def add_settings(self, code):
        """In place of any that were added before."""
        original = (Path(__file__).parent / "project/settings.py").read_text()
        options = 'OPTIONS = TASKS["default"]["OPTIONS"]\n'
        (self._site.folder / "settings.py").write_text(original + options + dedent(code))

    def run(self, code):
        return self.python("-c", PRELUDE + dedent(code))

    def start(self, *arguments):
        return self._site.start(PYTHON, "manage.py", "betimes", *arguments).ready()
