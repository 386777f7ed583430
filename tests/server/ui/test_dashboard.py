"""The dashboard, in a real browser."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support import eventually
from tests.support.browser import chromium
from tests.support.site import Site

pytestmark = pytest.mark.browser

TOKEN = "open-sesame"
OWNER = {"Authorization": f"Bearer {TOKEN}"}
MARKUP = '<img src=x onerror="document.title=1"></pre></td>'

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("dashboard")) as site:
        options = ("--token", TOKEN, "--allow-host", "127.0.0.1")
        site.server = site.serve(*options, app="tests.support.works:app")
        site.base = f"http://127.0.0.1:{site.server.port}"
        yield site


@pytest.fixture
def page(site):
    with chromium(base_url=site.base, extra_http_headers=OWNER) as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        yield page
    assert all(url.startswith(f"{site.base}/") for url in fetched)


def add(site, task, payload=None, **fields):
    job = {"task": task, "payload": {} if payload is None else payload, **fields}
    return site.server.post("/v1/jobs", job, headers=OWNER).json["id"]


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).click()


def listed(page):
    return [int(text) for text in page.locator("#jobs td:first-child").all_inner_texts()]


def test_signing_in_by_keyboard_leads_to_the_page_that_was_asked_for(site):
    id = add(site, "mark", {"tag": "private"}, delay=3600)
    with chromium(base_url=site.base) as page:
        page.goto("/")
        assert page.url == f"{site.base}/ui"
        assert page.goto(f"/ui/jobs/{id}").status == 401 and "private" not in page.content()
        for token, heading in (("wrong", "Sign in"), (TOKEN, f"Job {id}")):
            expect(page.get_by_label("Token")).to_be_focused()
            page.keyboard.type(token)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            expect(page.locator("h1")).to_have_text(heading)
        [cookie] = page.context.cookies()
        assert (cookie["path"], cookie["httpOnly"]) == ("/ui", True) and TOKEN not in str(cookie)
        for _ in range(6):
            page.keyboard.press("Tab")
        expect(page.get_by_role("button", name="Pause")).to_be_focused()
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert site.jobs.get(id).state == "paused"
        press(page, "Sign out")
        assert page.goto("/ui/jobs").status == 401


def test_a_cookie_alone_changes_nothing_and_opens_no_api(site):
    server, id = site.server, add(site, "mark", delay=3600)
    answer = server.post("/ui/sign-in", urlencode({"token": TOKEN, "next": "/../..//a.example"}))
    assert answer.headers["location"] == "../ui"
    cookie = {"Cookie": answer.headers["set-cookie"].partition(";")[0]}
    path = f"/ui/jobs/{id}"
    [proof] = set(
        re.findall(r'"proof"[^>]* value="(\w+)', server.get(path, headers=cookie).body.decode())
    )
    assert server.get(f"{path}?action=cancel&proof={proof}", headers=cookie).status == 200
    for target in (path, "/ui/retry", "/ui/sign-out"):
        assert server.post(target, "action=cancel&proof=é".encode(), headers=cookie).status == 403
    for target in (path, "/ui/retry"):
        assert server.post(target, f"action=cancel&proof={proof}").status == 401
    for api in ("/?operate=mark&delay=1", "/v1/jobs", "/metrics"):
        assert server.get(api, headers=cookie).status == 401
    prolonged = {"Cookie": cookie["Cookie"].replace("=", "=9")}
    assert server.get(path, headers=prolonged).status == 401
    assert site.jobs.get(id).state == "scheduled"
    assert server.post(path, f"action=cancel&proof={proof}", headers=cookie).status == 303
    assert site.jobs.get(id).state == "cancelled"


def test_with_no_token_another_sites_page_cannot_press_a_button(tmp_path):
    with Site(tmp_path) as site, chromium() as page:
        port, id = site.serve().port, site.add("mark", delay=3600).id
        job = f"http://127.0.0.1:{port}/ui/jobs/{id}"
        form = f'<form method=post action="{job}"><button name=action value=cancel>Win</button>'
        page.goto(f"data:text/html,{form}")
        press(page, "Win")
        assert "forbidden" in page.content() and site.jobs.get(id).state == "scheduled"
        page.goto(job)
        press(page, "Cancel")
        assert site.jobs.get(id).state == "cancelled"


def test_each_button_does_what_it_says(site, page):
    id = add(site, "mark", delay=3600)
    page.goto(f"/ui/jobs/{id}")
    for when, left in {"2h": 7200, "-30m": 5400, "+10m": 6000}.items():
        page.get_by_label("New time").fill(when)
        press(page, "Reschedule")
        assert site.jobs.get(id).remaining == pytest.approx(left, abs=60)
    for when in ("2090-01-31 12:00:00.000 UTC", "soon"):
        page.get_by_label("New time").fill(when)
        press(page, "Reschedule")
        assert site.jobs.get(id).due_at.isoformat() == "2090-01-31T12:00:00+00:00"
    expect(page.locator("p.bad")).to_contain_text("'soon'")
    for button, state in (("Pause", "paused"), ("Resume", "scheduled"), ("Pause", "paused")):
        press(page, button)
        assert site.jobs.get(id).state == state
    press(page, "Run now")
    expect(page.locator("#heading .tag")).to_have_text("done")
    expect(page.locator("#actions button")).to_have_count(0)

    page.goto(f"/ui/jobs/{(id := add(site, 'mark', delay=3600))}")
    press(page, "Cancel")
    assert site.jobs.get(id).state == "cancelled"

    page.goto(f"/ui/jobs/{(id := add(site, 'mark', delay=3600))}")
    page.get_by_label("Live").uncheck()
    site.jobs.wait(site.jobs.reschedule(id, delay=0).id, 20)
    press(page, "Cancel")
    expect(page.locator("p.bad")).to_contain_text("Too late to cancel")


def test_failed_jobs_show_each_traceback_and_are_retried_alone_or_together(site, page):
    ids = [
        add(site, "stumble", {"times": 2}, attempts=2, key=key) for key in ("f1", "f2", "g", "h")
    ]
    assert {site.jobs.wait(id, 20).state for id in ids} == {"failed"}

    def errors():
        return [len(site.app.client.store.get(id).failed_attempts()) for id in ids]

    page.goto(f"/ui/jobs/{ids[2]}")
    for number, text in enumerate(reversed(page.locator("#attempts pre").all_text_contents()), 1):
        assert f"OSError: stumble {number}" in text and "works.py" in text
    assert number == 2
    press(page, "Retry")
    page.goto("/ui/jobs?state=failed&key=f")
    press(page, "Retry all 2")
    expect(page.get_by_role("status")).to_contain_text("Retried 2 jobs")
    eventually(lambda: errors() == [4, 4, 4, 2])


def test_a_search_finds_jobs_by_each_field_and_their_countdowns_run(site, page):
    many = site.add_many([("single", {}, {"delay": 3600, "key": f"s&{n}"}) for n in range(60)])
    lone = add(site, "single", delay=55, lane="a lane")
    paused = site.jobs.pause(many[0].id).id
    page.goto("/ui/jobs")

    def search(key="", lane="", task="", state=""):
        for name, value in {"key": key, "lane": lane, "task": task}.items():
            page.fill(f"input[name={name}]", value)
        page.select_option("select", state)
        press(page, "Search")
        return listed(page)

    assert search(key="s&59") == [many[59].id]
    assert search(task="single", state="paused") == [paused]
    assert search(task="nothing") == []
    newest = search(key="s&")
    with page.expect_navigation():
        page.get_by_role("link", name="Older").click()
    assert newest + listed(page) == [job.id for job in reversed(many)]
    assert search(lane="a lane") == [lone]

    page.get_by_role("link", name="a lane").focus()
    site.jobs.reschedule(lone, delay=5 * 3600)
    expect(page.locator("#jobs time")).to_have_text("in 4h 59m")
    expect(page.get_by_role("link", name="a lane")).to_be_focused()
    site.jobs.reschedule(lone, delay=59)
    page.reload()
    page.route("**/ui/jobs?*", lambda route: route.abort())
    expect(page.locator("#stale")).to_contain_text("does not answer")
    expect(page.locator("#jobs time")).not_to_have_text(page.inner_text("#jobs time"))
    site.jobs.cancel(lone)


def test_the_overview_says_why_jobs_are_late_as_it_happens(tmp_path):
    with Site(tmp_path) as site, chromium() as page:
        server = site.serve(app="tests.support.works:app")
        site.jobs.wait(site.add("mark").id, 20)
        page.goto(f"http://127.0.0.1:{server.port}/")
        expect(page.locator("#done")).to_have_text("1")
        expect(page.locator("#schedules")).to_contain_text("0 0 1 1 * in Europe/Helsinki")
        expect(page.locator("#workers")).to_contain_text(f"pid {server.child('worker').pid}")
        site.app.hold("nap")
        site.app.task(name="stranger")(lambda: None).enqueue()
        gate = {"task": "gate", "payload": {"name": "open"}}
        jobs = [{"task": "mill", "payload": 1}] * 1000 + [{"task": "paced"}] * 2
        jobs += [{"task": "plodding"}] * 2
        jobs += [gate | {"lane": "a"}, gate, gate, {"task": "mark", "lane": "a"}]
        jobs += [{"task": "nap", "payload": {"seconds": 0}}, {"task": "mark", "delay": 300}]
        assert server.post("/v1/jobs", jobs).status == 201
        reasons = {
            "mill": "Held up by the stage grind",
            "paced": "Limited to 0.01 a second",
            "plodding": "Every worker is busy (1)",
            "gate": "Every worker is busy (2)",
            "mark": "Waiting for their turn in a lane",
            "nap": "On hold",
            "stranger": "Unserved",
        }
        for task, reason in reasons.items():
            row = page.locator("#tasks tr", has=page.get_by_role("link", name=task, exact=True))
            expect(row).to_contain_text(reason)
        expect(page.locator("h1")).to_have_text("Jobs are late")
        expect(page.locator(".bottleneck strong")).to_have_text("grind")
        expect(page.locator("#soon")).to_have_text("1")
        assert page.locator("#charts .chart:has(rect)").count() == 3


def test_users_text_stays_text_and_fits_a_phone_in_the_dark(site, page, receiver):
    long = MARKUP + "x" * 400
    failed = add(site, "explode", {"message": long}, key=long, lane=long)
    url = receiver().url.replace("://", "://user:hunter2@") + "?key=hunter2&hunter2"
    hook = add(site, long, {MARKUP: MARKUP}, url=url, delay=3600)
    site.jobs.wait(failed, 20)
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    search = f"/ui/jobs?{urlencode({'key': MARKUP})}"
    for path in ("/ui", "/ui/jobs", search, f"/ui/jobs/{failed}", f"/ui/jobs/{hook}"):
        page.goto(path)
        assert page.locator("img").count() == 0 and "hunter2" not in page.content()
        assert path == "/ui" or MARKUP in page.text_content("main")
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert site.jobs.get(hook).url in page.inner_text("#facts")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 29)"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        *[(f"/ui{rest}", 400) for rest in ("?period=x", "/jobs?state=x", "/jobs?key=%00")],
        *[(f"/ui/jobs?{name}=%00", 400) for name in ("queue", "error")],
        *[(f"/ui/jobs{rest}", 400) for rest in ("?before=-1", "/" + "9" * 30, "/x", "?changed=x")],
        *[(f"/ui{rest}", 404) for rest in ("/jobs/0", "/jobs/999999999", "/nothing/at/all")],
        *[(f"/ui{rest}", 200) for rest in ("?period=1h", "?period=24h", "/jobs?key=%ff&before=0")],
    ],
)
def test_an_odd_address_gets_a_page_that_explains(site, path, status):
    answer = site.server.get(path, headers=OWNER)
    assert (answer.status, answer.headers.get_content_type()) == (status, "text/html")


def test_the_second_half_of_a_double_click_presses_nothing_on_the_next_page(site, page):
    page.goto(f"/ui/jobs/{(id := add(site, 'mark', delay=3600))}")
    press(page, "Pause")
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.post_data))
    page.get_by_role("button", name="Resume").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    press(page, "Cancel")
    assert len(posts) == 1 and site.jobs.get(id).state == "cancelled"


def test_a_redraw_leaves_alone_what_the_user_is_doing(site, page):
    id = add(site, "stumble", {"times": 2}, attempts=2)
    site.jobs.wait(id, 20)
    page.goto(f"/ui/jobs/{id}")
    page.locator("summary").last.click()
    site.app.hold("stumble")
    site.jobs.retry(id)
    expect(page.locator("#heading .tag")).to_have_text("scheduled")
    assert page.locator("details[open]").count() == 2

    name = page.locator("#actions [name=once]").last.input_value()
    page.get_by_label("New time").press_sequentially("+1m")
    page.keyboard.press("ArrowLeft")
    site.jobs.pause(id)
    site.app.release("stumble")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    page.keyboard.type("5")
    expect(page.get_by_label("New time")).to_have_value("+15m")
    assert page.locator("#actions [name=once]").last.input_value() == name
    site.jobs.cancel(id)


def test_a_notice_lasts_as_long_as_the_state_that_it_reports(site, page):
    page.goto(f"/ui/jobs/{(id := add(site, 'mark', delay=3600))}")
    press(page, "Pause")
    expect(page.get_by_role("status")).to_have_text("The job was paused.")
    site.jobs.resume(id)
    expect(page.get_by_role("status")).to_have_count(0)
    page.reload()
    assert page.get_by_role("status").count() == 0

    page.get_by_label("New time").fill("soon")
    press(page, "Reschedule")
    for _ in range(2):
        page.wait_for_event("requestfinished")
    assert "'soon'" in page.inner_text("p.bad")
    expect(page.get_by_label("New time")).to_have_value("soon")
    site.jobs.cancel(id)
    expect(page.locator("p.bad")).to_have_count(0)

    for seconds_ago, notices in ((0, 1), (60, 0)):
        at = site.app.client.store.now() - seconds_ago * 1_000_000
        page.goto(f"/ui/jobs?state=failed&changed=2&at={at}")
        assert page.get_by_role("status").count() == notices


def test_unix_seconds_are_a_time_and_milliseconds_are_refused(site, page):
    page.goto(f"/ui/jobs/{(id := add(site, 'mark', delay=3600))}")
    for when in ("2500000000", "2600000000000"):
        page.get_by_label("New time").fill(when)
        press(page, "Reschedule")
        assert site.jobs.get(id).due_at.timestamp() == 2_500_000_000
    expect(page.locator("p.bad")).to_contain_text("not milliseconds")


def test_a_search_takes_an_id_and_ignores_spaces_that_a_link_keeps(site, page):
    plain, spaced = (add(site, "mark", delay=3600, key=k, lane=k) for k in ("pasted", " pasted "))
    for query in (
        {"key": f" {plain} "},
        {"key": f"#{plain}"},
        {"key": "pasted\t", "task": " mark"},
    ):
        page.goto(f"/ui/jobs?{urlencode(query)}")
        assert listed(page) == [plain]
    page.goto(f"/ui/jobs/{spaced}")
    with page.expect_navigation():
        page.get_by_role("link", name="pasted").last.click()
    assert listed(page) == [spaced]


def test_keys_that_share_a_long_start_can_be_told_apart(site, page):
    keys = [f"{'tenant/' * 20}{a}{'/invoice' * 20}/{b}/reminder" for a in "ab" for b in "12"]
    for key in keys:
        add(site, "mark", delay=3600, key=key)
    page.goto("/ui/jobs?key=tenant")
    for width in (1200, 340):
        page.set_viewport_size({"width": width, "height": 700})
        shown = page.locator("#jobs .job-key:visible")
        assert len(set(shown.all_inner_texts())) == 4
        assert shown.evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")


def test_the_overview_is_not_green_while_jobs_fail_or_a_receiver_hangs(tmp_path, receiver):
    with Site(tmp_path) as site, chromium() as page:
        server = site.serve("--allow-host", "127.0.0.1", app="tests.support.works:app")
        (hanging := receiver()).awake.clear()
        site.add("hopeless")
        page.goto(f"http://127.0.0.1:{server.port}/")
        expect(page.locator("#verdict .bad h1")).to_have_text("Jobs keep failing")
        expect(page.locator("#retries")).to_contain_text("OSError: no route")
        assert server.post("/v1/jobs", [{"task": "ping", "url": hanging.url}] * 100).status == 201
        row = page.locator("#tasks tr", has_text=hanging.host)
        expect(row).to_contain_text("The receiver has not answered")
        site.app.hold("ping")
        expect(row).to_contain_text("On hold")
