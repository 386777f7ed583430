"""Rendering pages, under headers that let them load nothing from another host."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import jinja2
from starlette.requests import Request
from starlette.responses import Response

HERE = Path(__file__).parent
STYLE = HERE / "static/style.css"

SECURITY_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "connect-src 'self'; img-src 'self' data:; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_STATIC_HEADERS = {
    "cache-control": "public, max-age=3600",
    "cross-origin-resource-policy": "cross-origin",
}


class Templates:
    """The templates of one folder, and those that all pages share. Every value is escaped."""

    def __init__(self, folder: Path, **filters: Callable[..., object]) -> None:
        self._environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader([folder, HERE / "templates"]),
            autoescape=True,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._environment.filters.update(filters, number="{:,}".format)

    def render(self, name: str, /, **values: Any) -> str:
        return self._environment.get_template(name).render(values)

    def page(self, name: str, status: int = 200, /, **values: Any) -> Response:
        challenge = {"www-authenticate": "Bearer"} if status == 401 else {}
        return Response(
            self.render(name, **values), status, SECURITY_HEADERS | challenge, "text/html"
        )


def static(path: Path) -> Callable[[Request], Awaitable[Response]]:
    kind = {".css": "text/css", ".js": "text/javascript"}[path.suffix]
    response = Response(path.read_bytes(), 200, _STATIC_HEADERS, kind)

    async def serve(request: Request) -> Response:
        return response

    return serve
