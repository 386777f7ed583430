"""`manage.py check` finds the options that would stop a worker, or that it would ignore."""

import pytest

pytestmark = pytest.mark.interop


def test_each_fault_in_a_tasks_options_is_named(site, project):
    (site.folder / "shop/api.py").write_text("from shop.tasks import note")
    faults = {
        "shop.tasks.ntoe": ({}, "there is no task at this path"),
        "shpo.tasks.note": ({}, "No module named 'shpo'"),
        "shop.tasks.record": ({}, "this is not a task"),
        "shop.api.note": ({}, "as 'shop.tasks.note'"),
        "shop.tasks.note": ({"cron": "@daily"}, "cron calls it with no arguments"),
        "shop.tasks.anote": ({"retries": 3}, "no option 'retries'"),
        "shop.tasks.explode": ({"cron": "61 * * * *"}, "cannot be read"),
        "shop.tasks.session": ({"timeout": -5}, "timeout"),
        "shop.tasks.relay": ({"aliases": "old"}, "aliases takes a list"),
        "shop.letters.send": ({"rate": "10/s"}, "rate"),
    }
    given = {path: options for path, (options, _) in faults.items()}
    given["shop.tasks.charge"] = {"cron": "@daily"}
    project.add_settings(f'OPTIONS["TASKS"] = {given}')
    lines = project.python("manage.py", "check", status=1).splitlines()
    for path, (_, message) in faults.items():
        [line] = [line for line in lines if f"TASKS[{path!r}]" in line]
        assert message in line
    assert f"identified {len(faults)} issues" in lines[-1]


def test_each_fault_in_the_backends_options_is_named(project):
    faults = {
        "is 'jbos', which is not in DATABASES": {"DATABASE": "jbos"},
        "keeps jobs in SQLite or PostgreSQL": {"DATABASE": "other"},
        "IMPORTS names 'shop.tsaks'": {"IMPORTS": ["shop.tsaks"]},
        "IMPORTS must be a list": {"IMPORTS": "shop.tasks"},
        "In DEFAULTS: workers": {"DEFAULTS": {"workers": 0}},
        "DEFAULTS cannot have aliases": {"DEFAULTS": {"aliases": ["old"]}},
        "TASKS must be a dict": {"TASKS": ["shop.tasks.note"]},
        "shop.tasks.note must be a dict": {"TASKS": {"shop.tasks.note": 5}},
        "may happen more than once": {"DATABASE": "jobs", "DEFAULTS": {"transactional": True}},
    }
    project.add_settings(f"""
        DATABASES["other"] = {{"ENGINE": "django.db.backends.dummy"}}
        DATABASES["jobs"] = DATABASES["default"] | {{"NAME": "jobs.sqlite3"}}
        for number, options in enumerate({list(faults.values())}):
            TASKS[str(number)] = TASKS["default"] | {{"OPTIONS": options}}
    """)
    lines = project.python("manage.py", "check", status=1).splitlines()
    for number, message in enumerate(faults):
        [line] = [line for line in lines if line.startswith(f"TASKS['{number}']")]
        assert message in line
