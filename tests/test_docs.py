"""Runs the examples of each page, in order, as a reader would."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import eventually
from tests.support.daemons import find, free_port
from tests.support.site import ROOT

BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.S | re.M)
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES.append(ROOT / "examples/game/README.md")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(site, page, request):
    text = re.sub(
        r"(?<=--db )postgresql://\S+/\w+",
        lambda _: request.getfixturevalue("postgresql").create_database(),
        page.read_text(),
    )
    if "\ncurl " in text:
        find("curl", "curl")
    api, receiver = str(free_port()), str(free_port())
    text = re.sub(r"\b8000\b", receiver, re.sub(r"\b3[01]00\b", api, text))
    site.env |= {"PATH": f"{Path(sys.executable).parent}:{site.env['PATH']}", "BETIMES_PORT": api}
    # A reader has the package and the README's first file, but not the checkout.
    del site.env["PYTHONPATH"]
    (site.folder / "game.py").write_text(BLOCK.findall(PAGES[0].read_text())[0][1])

    def run(*command):
        done = subprocess.run(
            command, cwd=site.folder, env=site.env, capture_output=True, text=True
        )
        assert done.returncode == 0 and '"detail"' not in done.stdout, done.stdout + done.stderr

    for language, code in BLOCK.findall(text):
        if language == "python":
            named = re.match(r"# (\w+\.py)\n", code)
            (site.folder / (named[1] if named else "example.py")).write_text(code)
            if not named:
                run(sys.executable, "example.py")
            continue
        for line in code.replace("\\\n", "").splitlines():
            if re.match("betimes (counter )?(serve|worker)", line) and "--drain" not in line:
                site.start("sh", "-c", f"exec {line}").ready()
            elif line.endswith("&"):
                site.start("sh", "-c", line.removesuffix("&"))
            else:
                run("sh", "-c", line)
    if "receiver.py" in text:
        eventually(lambda: site.jobs.count(state="done"))


@pytest.mark.parametrize(
    "name",
    ["deploy/nginx.conf", "deploy/betimes.service", "examples/timers.php", "examples/timers.rb"],
)
def test_the_docs_show_the_files_that_are_tested(name):
    assert any((ROOT / name).read_text() in page.read_text() for page in PAGES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = (page.parent / path) if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [each.lower().replace(",", "").replace(" ", "-") for each in headings]
