"""The example game's page in a browser, with the game on the test clock."""

import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect

import betimes.testing
from examples.game import models
from examples.game.timers import app
from examples.game.web import api
from tests.support import eventually
from tests.support.browser import chromium

pytestmark = pytest.mark.browser


@pytest.fixture
def clock(tmp_path):
    with betimes.testing.clock(app, db=tmp_path / "game.db") as clock:
        models.connect(app.db)
        models.create_tables()
        yield clock


@pytest.fixture
def page(clock):
    """A browser that has just founded village 1."""
    server = uvicorn.Server(uvicorn.Config(api, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        expect.set_options(timeout=20_000)
        try:
            with chromium(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}") as page:
                page.goto("/")
                expect(page.locator("#goods")).to_contain_text("300 wood")
                yield page
        finally:
            server.should_exit = True
            thread.join()


def order(page, *kinds):
    for number, kind in enumerate(kinds):
        page.request.post(f"/villages/1/plots/{number}/build/{kind}")
    expect(page.locator("#queue li")).to_have_count(len(kinds))


def moves_of(page):
    """The moves that the page sends from now on, without their common start."""
    moves = []
    page.on("request", lambda sent: sent.method == "POST" and moves.append(sent.url))
    return lambda: [url.partition("/villages")[2] for url in moves]


def hold(page, pattern):
    """Let the server answer requests, and keep its answers from the page until they are taken."""
    held = []
    page.route(pattern, lambda route: held.append((route, route.fetch())))

    def take():
        eventually(lambda: page.evaluate("0") or held)
        route, response = held.pop(0)
        return lambda: route.fulfill(response=response)

    return take


def go_on_vacation(page):
    """A last move. Moves are sent in order, so any that was made before it has been sent too."""
    page.get_by_label("Vacation").click()
    expect(page.locator("body.vacation")).to_be_visible()


@pytest.mark.parametrize("is_touch", [False, True])
@pytest.mark.parametrize(
    ("label", "goods", "move"),
    [("cancel", "220 wood", "/1/orders/1/cancel"), ("hurry", "15 gold", "/1/orders/1/hurry")],
)
def test_a_double_click_is_one_move(page, label, goods, move, is_touch):
    order(page, "mine", "mine")
    moves = moves_of(page)
    if is_touch:
        # A browser may not count taps, so the page goes by its clock.
        page.evaluate("() => { performance.now = () => 1e9 }")
    box = page.get_by_role("button", name=label).first.bounding_box()
    page.mouse.click(box["x"] + 9, box["y"] + 9)
    expect(page.locator("#goods")).to_contain_text(goods)
    page.mouse.down(click_count=1 if is_touch else 2)
    page.mouse.up(click_count=1 if is_touch else 2)
    go_on_vacation(page)
    assert moves() == [move, "/1/vacation"]


def test_a_move_is_not_sent_again_while_its_answer_is_awaited(page):
    order(page, "mine")
    moves, take = moves_of(page), hold(page, "**/hurry")
    page.get_by_role("button", name="hurry").focus()
    page.keyboard.press("Enter")
    answer = take()
    page.keyboard.press("Enter")
    answer()
    go_on_vacation(page)
    assert moves() == ["/1/orders/1/hurry", "/1/vacation"]


def test_the_address_chooses_the_village_and_the_plain_one_returns_to_it(page):
    goods = page.locator("#goods")
    order(page, "farm")
    page.goto("/")
    expect(goods).to_contain_text("270 wood")
    page.get_by_role("button", name="New village").dblclick()
    expect(goods).to_contain_text("300 wood")
    assert page.url.endswith("#2")
    page.goto("/#1")
    expect(goods).to_contain_text("270 wood")
    for missing in ("9", "9" * 30, "x"):
        page.goto("about:blank")
        page.goto(f"/#{missing}")
        expect(page.get_by_role("alert")).to_contain_text("no such village")
    assert page.request.get("/villages/3").status == 404
    page.goto("/")
    expect(goods).to_contain_text("270 wood")


def test_a_remembered_village_is_replaced_only_if_it_is_gone(page):
    page.route("**/villages/1", lambda route: route.fulfill(status=502, body="Bad gateway"))
    page.goto("/")
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    assert page.request.get("/villages/2").status == 404
    page.route("**/villages/1", lambda route: route.fulfill(status=404, json={"detail": ""}))
    page.wait_for_url("**/#2")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_slow_answers_are_shown_but_never_over_a_later_move(page, clock):
    order(page, "farm")
    clock.advance(4)
    expect(page.locator("#queue")).to_contain_text("0:06")
    take = hold(page, "**/villages/1")
    answer = take()
    clock.advance(6)
    answer()
    answer = take()
    page.wait_for_timeout(1200)  # The slow answer: two more requests would have been due.
    answer()
    expect(page.locator("#plots")).to_contain_text("farm, level 1")

    stale = take()
    page.get_by_role("button", name="mine: 80").first.click()
    expect(page.locator("#goods")).to_contain_text("190 wood")
    stale()
    take()
    assert "190 wood" in page.inner_text("#goods")


def test_the_page_says_when_timers_are_not_being_run(page, clock):
    order(page, "farm")
    clock.jump(70)
    expect(page.get_by_role("alert")).to_contain_text("1:00 behind")
    page.get_by_role("button", name="cancel").click()
    expect(page.get_by_role("status")).to_have_text("That is being finished already.")
    clock.advance()
    expect(page.locator("#plots")).to_contain_text("farm, level 1")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_button_keeps_its_focus_while_goods_come_in(page, clock):
    order(page, "sawmill", "mine")
    clock.advance(20)
    expect(page.locator("#queue li")).to_have_count(1)
    page.get_by_role("button", name="cancel").focus()
    clock.advance(15)
    expect(page.locator("#goods")).to_contain_text("185 wood")
    expect(page.get_by_role("button", name="cancel")).to_be_focused(timeout=1000)
