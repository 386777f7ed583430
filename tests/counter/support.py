import json
import sys
from urllib.parse import urlencode

from click.testing import CliRunner

from betimes.cli import main
from tests.support import eventually

FIREFOX = "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:120.0) Gecko/20100101 Firefox/120.0"
OWNER = {"Authorization": "Bearer sesame"}
EVER = ("--from", "2000-01-01", "--to", "2100-01-01")


class Counter:
    """The counter's commands on one site's store. Only `serve` starts a process."""

    def __init__(self, site):
        self.site = site
        self.server = None

    def run(self, *arguments, status=0):
        command = ["counter", *map(str, arguments), "--db", str(self.site.db)]
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def serve(self, *options, port=0, token="sesame"):
        command = ["counter", "serve", "-p", str(port), *options, *["--token", token] * bool(token)]
        self.server = self.site.start(sys.executable, "-m", "betimes", *filter(None, command))
        return self.server.ready()

    def hit(self, site="example.com", headers=(), agent=FIREFOX, **query):
        path = f"/hit.gif?{urlencode({'site': site, **query})}"
        return self.server.get(path, headers={"User-Agent": agent, **dict(headers)})

    def folded(self):
        eventually(lambda: self.site.jobs.oldest(task="counter.fold") is None, 60)

    def rows(self, by, site="example.com"):
        self.folded()
        return json.loads(self.run("report", site, "--by", by, "--json", *EVER).stdout)

    def report(self, by, site="example.com"):
        return {row["value"]: (row["views"], row["visitors"]) for row in self.rows(by, site)}

    def total(self, site="example.com"):
        days = self.report("day", site).values()
        return sum(views for views, _ in days), sum(visitors for _, visitors in days)

    def load(self, *files, site="example.com", options=()):
        tally = json.loads(self.run("import", site, *files, "--json", *options).stdout)
        assert sum(tally.values()) == 2 * tally["lines"]
        return tally


def line(path="/", address="203.0.113.7", when="10/Oct/2020:13:55:36 +0000", **parts):
    parts = {"method": "GET", "status": 200, "referrer": "-", "agent": FIREFOX} | parts
    return '{} - - [{}] "{method} {} HTTP/1.1" {status} 512 "{referrer}" "{agent}"\n'.format(
        address, when, path, **parts
    )
