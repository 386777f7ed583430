"""The example game, played in a browser against its real server and worker."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.support import eventually
from tests.support.browser import chromium
from tests.support.daemons import free_port, is_listening
from tests.support.site import is_alive, on_both_stores

pytestmark = pytest.mark.browser


@on_both_stores
def test_the_game_can_be_played(site):
    port = free_port()
    server = site.start(sys.executable, "-m", "examples.game", str(port))
    eventually(lambda: is_listening(port))
    expect.set_options(timeout=20_000)
    with chromium() as page:
        page.goto(f"http://127.0.0.1:{port}/")
        queue, goods = page.locator("#queue li"), page.locator("#goods")
        for count, label in enumerate(["sawmill: 40", "mine: 80", "farm: 30"], 1):
            page.get_by_role("button", name=label).first.click()
            expect(queue).to_have_count(count)
        queue.nth(1).get_by_role("button", name="cancel").click()
        expect(goods).to_contain_text("230 wood")
        expect(queue.first).to_contain_text(re.compile("Ready in 0:1"))
        page.get_by_label("Vacation").click()
        expect(queue.first.get_by_role("button").first).to_be_disabled()
        page.reload()
        expect(page.get_by_label("Vacation")).to_be_checked()
        page.get_by_label("Vacation").click()
        page.get_by_role("button", name="hurry").click()
        expect(goods).to_contain_text("15 gold")
        expect(page.locator("#plots")).to_contain_text("+5 wood in")
    worker = server.children()[0]
    server.stop()
    eventually(lambda: not is_alive(worker))


def test_the_game_stops_and_says_why_when_its_worker_dies(site):
    server = site.start(sys.executable, "-m", "examples.game", str(free_port())).ready()
    server.children()[0].kill()
    assert server.process.wait(20) == 1 and "The worker has stopped" in server.log
