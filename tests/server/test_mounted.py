"""The API and a worker inside a FastAPI application, on a real server."""

import sys

import pytest
from playwright.sync_api import expect

from betimes.asgi import Api
from tests.support import eventually
from tests.support.browser import chromium
from tests.support.daemons import free_port, is_listening
from tests.support.metrics import Scrape

SHOP = """
import asyncio, pathlib
from contextlib import asynccontextmanager
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount
from betimes import App
from betimes.asgi import Api, run_worker

app = App()

@asynccontextmanager
async def lifespan(site):
    site.state.loop = asyncio.get_running_loop()
    async with run_worker(app):
        yield

site = FastAPI(lifespan=lifespan)
site.mount("/ops/jobs", Api(app, token="sesame"))
site.mount("/inner", Starlette(routes=[Mount("/local", Api(app, local_only=True))]))

@app.task
async def ship(seconds: float = 0) -> bool:
    pathlib.Path("begun").touch()
    await asyncio.sleep(seconds)
    return asyncio.get_running_loop() is site.state.loop
"""
OWNER = {"Authorization": "Bearer sesame"}


@pytest.fixture
def shop(site):
    (site.folder / "shop.py").write_text(SHOP)
    port = free_port()
    server = site.start(sys.executable, "-m", "uvicorn", "shop:site", "--port", str(port))
    server.port = port
    eventually(lambda: is_listening(port))
    return server


def test_a_mounted_api_keeps_its_access_rules(site, shop):
    paths = ["/?operate=ship&delay=0", "/v1/jobs", "/v1/jobs/1", "/metrics", "/ui", "/openapi.json"]
    for path in paths:
        assert shop.get(f"/ops/jobs{path}").status == 401
        assert shop.get(f"/ops/jobs{path}", headers=OWNER).status == 200
        assert shop.get(f"/inner/local{path}").status == 200
        for name in ("Host", "X-Forwarded-For", "Origin"):
            assert shop.get(f"/inner/local{path}", headers={name: "a.example"}).status == 403
    assert shop.get("/ops/jobs/healthz").status == 200
    assert shop.get("/inner/local/openapi.json").json["servers"] == [{"url": "/inner/local"}]
    assert site.jobs.count() == 2 and site.jobs.wait(1, 20).result is True
    eventually(lambda: Scrape(shop, "/inner/local")("attempts_total", outcome="done") == 2)


def test_the_dashboard_works_under_a_prefix_and_a_stop_lets_its_job_finish(site, shop):
    job = {"task": "ship", "payload": {"seconds": 3}, "delay": 3600}
    assert shop.post("/ops/jobs/v1/jobs", job, headers=OWNER).status == 201
    with chromium() as page:
        statuses = []
        page.on("response", lambda response: statuses.append(response.status))
        page.goto(f"http://127.0.0.1:{shop.port}/ops/jobs")
        page.get_by_label("Token").fill("sesame")
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("link", name="Jobs", exact=True).click()
        page.get_by_role("link", name="1", exact=True).click()
        page.get_by_role("button", name="Run now").click()
        expect(page.locator("#heading .tag")).to_have_text("running")
        assert 404 not in statuses and page.context.cookies()[0]["path"] == "/ops/jobs/ui"
    eventually((site.folder / "begun").exists)
    shop.stop()
    assert site.jobs.get(1).state == "done" and site.app.client.store.workers() == []


def test_an_api_is_not_mounted_open_by_accident(app):
    with pytest.raises(ValueError, match="needs a token"):
        Api(app, token="")
