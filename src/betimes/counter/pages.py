"""Every route except the pixel: reports, the catalogue, the badge and the script."""

import asyncio
import logging
import time
from collections import Counter
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from betimes import StoreError
from betimes.counter import charts, reports, sites
from betimes.counter.access import StoredSessions
from betimes.counter.addresses import Proxies
from betimes.counter.database import Db
from betimes.counter.errors import CounterError
from betimes.counter.jobs import CounterJobs
from betimes.counter.sites import Site
from betimes.web.access import Access, read_form
from betimes.web.rendering import SECURITY_HEADERS, STYLE, Templates, static

log = logging.getLogger("betimes")

HERE = Path(__file__).parent
SHOWN = 10
MAX_SHOWN = 1_000
PRESETS = {"Today": 1, "7 days": 7, "30 days": 30, "Year": 365}


class Pages:
    def __init__(self, jobs: CounterJobs, proxies: Proxies, token: str) -> None:
        self._jobs = jobs
        self._proxies = proxies
        # Only for the reports' paths, so that even an owner's hits carry no cookie.
        self._access = Access(token, StoredSessions(jobs.database), "betimes_counter", "/sites")
        # Anyone may ask for these, and each reads many rows, so they are cached by the second.
        self._views = lru_cache(maxsize=1_000)(self._count_views)
        self._listing = lru_cache(maxsize=1)(lambda second: self._rank(only_listed=True))
        self._templates = Templates(HERE / "templates")

    def application(self) -> Starlette:
        routes = [
            Route("/count.js", static(HERE / "static/count.js")),
            Route("/style.css", static(STYLE)),
            Route("/badge.svg", self._badge),
            Route("/healthz", self._health),
            Route("/", self._catalogue),
            Route("/catalogue", self._catalogue),
            Route("/sites", self._sites),
            Route("/sites", self._sign_in_or_out, methods=["POST"]),
            Route("/sites/{site}", self._report),
            Route("/sites/{site}/{by}.{form}", self._export),
        ]
        kinds = (HTTPException, CounterError, StoreError)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(kinds, self._problem))

    def _health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok", "oldest_unfolded": self._jobs.backlog_age()})

    def _badge(self, request: Request) -> Response:
        views = self._views(request.query_params.get("site", "")[:300], int(time.time()))
        if views is None:
            raise HTTPException(404, "This site has no badge.")
        text = self._templates.render("badge.svg", views=views)
        headers = SECURITY_HEADERS | {"cross-origin-resource-policy": "cross-origin"}
        return Response(text, 200, headers, "image/svg+xml")

    def _count_views(self, name: str, second: int) -> int | None:
        with self._jobs.database.read() as db:
            if (site := sites.find(db, name)) is None or not site.badge:
                return None
            return reports.totals(db, site, reports.ALL_TIME)["views"]

    def _catalogue(self, request: Request) -> Response:
        ranking = self._listing(int(time.time()))
        category = request.query_params.get("category")
        return self._templates.page(
            "catalogue.html",
            ranking=[each for each in ranking if category in (None, each[0].category)],
            categories=sorted({site.category for site, _ in ranking} - {""}),
            category=category,
        )

    def _rank(self, only_listed: bool) -> list[tuple[Site, Counter[str]]]:
        with self._jobs.database.read() as db:
            chosen = [site for site in sites.every(db) if site.listed or not only_listed]
            ranking = [(site, reports.totals(db, site, reports.period(site))) for site in chosen]
        return sorted(ranking, key=lambda each: -each[1]["visitors"])

    def _sites(self, request: Request) -> Response:
        if not self._is_owner(request):
            raise HTTPException(401)
        return self._templates.page(
            "sites.html",
            ranking=self._rank(only_listed=False),
            **self._owner_context(is_owner=True),
        )

    async def _sign_in_or_out(self, request: Request) -> Response:
        form = await read_form(request)
        site = sites.host_of(form.get("site", ""))
        response = RedirectResponse(f"/sites/{site}" if site else "/sites", 303)
        if "out" in form:
            await asyncio.to_thread(self._access.sign_out, request, response)
        elif self._access.is_token(form.get("token", "")):
            await asyncio.to_thread(self._access.sign_in, request, response)
        else:
            return self._templates.page("sign_in.html", 401, site=site, is_wrong=True)
        return response

    def _report(self, request: Request) -> Response:
        by = request.query_params.get("by")
        names = (by,) if by else reports.BY[2:]
        is_owner = self._is_owner(request)
        with self._jobs.database.read() as db:
            site, period = self._site_and_period(db, request, by or "day", is_owner)
            needed = {*names, "day", "hour"} if period.days == 1 else {*names, "day"}
            found = {each: reports.report(db, site, each, period) for each in needed}
            totals = reports.totals(db, site, period)
        is_one_day = period.days == 1 and found["hour"]
        today = site.today()
        return self._templates.page(
            "report.html",
            site=site,
            period=period,
            totals=totals,
            chart=charts.by_hour(site, period, found["hour"])
            if is_one_day
            else charts.by_day(period, found["day"]),
            tables={name: found[name] for name in names},
            shown=MAX_SHOWN if by else SHOWN,
            by=by,
            presets={n: (today - timedelta(days - 1), today) for n, days in PRESETS.items()},
            backlog_age=self._jobs.backlog_age(),
            **self._owner_context(is_owner),
        )

    def _export(self, request: Request) -> Response:
        by, form = request.path_params["by"], request.path_params["form"]
        if form not in ("csv", "json"):
            raise HTTPException(404, "A report comes as .csv or .json.")
        is_owner = self._is_owner(request)
        with self._jobs.database.read() as db:
            site, period = self._site_and_period(db, request, by, is_owner)
            rows = reports.report(db, site, by, period)
        if form == "json":
            return Response(msgspec.json.encode(rows), 200, SECURITY_HEADERS, "application/json")
        name = f"{site.name}-{by}-{period.first}-{period.last}.csv"
        headers = SECURITY_HEADERS | {"content-disposition": f'attachment; filename="{name}"'}
        return Response(reports.as_csv(by, rows).encode("utf-8-sig"), 200, headers, "text/csv")

    def _site_and_period(
        self, db: Db, request: Request, by: str, is_owner: bool
    ) -> tuple[Site, reports.Period]:
        site = sites.find(db, request.path_params["site"])
        # To a stranger, a private site and none at all look the same.
        if not (site and site.public) and not is_owner:
            raise HTTPException(401)
        if site is None:
            raise HTTPException(404, "There is no such site.")
        if by not in reports.BY:
            raise HTTPException(404, f"The reports are by {', '.join(reports.BY)}.")
        query = request.query_params
        return site, reports.period(site, query.get("from"), query.get("to"))

    def _is_owner(self, request: Request) -> bool:
        return self._access.visitor(request).is_admitted

    def _owner_context(self, is_owner: bool) -> dict[str, Any]:
        return {"is_owner": is_owner, "proxies": self._proxies.undeclared * is_owner}

    def _problem(self, request: Request, error: Exception) -> Response:
        if isinstance(error, StoreError):
            log.error("%s", error)
            return self._templates.page("problem.html", 503, reason="The store is unavailable.")
        if not isinstance(error, HTTPException):
            return self._templates.page("problem.html", 400, reason=str(error))
        if error.status_code == 401:
            return self._templates.page("sign_in.html", 401, site=request.path_params.get("site"))
        return self._templates.page("problem.html", error.status_code, reason=error.detail)
