"""The dashboard: one page of plain JavaScript modules, which reads the same API as any other client."""

import os
from importlib.util import find_spec
from pathlib import Path

from fastapi import FastAPI, Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

STATIC = Path(__file__).parent / "static"
# Trusted Types make the browser refuse to turn any string into markup, so a tag can only be text.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # file names carry no version, so a browser asks again by ETag
}


class _Assets(StaticFiles):
    def file_response(
        self,
        full_path: str | os.PathLike[str],
        stat_result: os.stat_result,
        scope: Scope,
        status_code: int = 200,
    ) -> Response:
        response = super().file_response(full_path, stat_result, scope, status_code)
        response.headers.update(HEADERS)
        return response


def mount(app: FastAPI) -> None:
    assets = _Assets(directory=STATIC)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def page(request: Request) -> Response:
        return await assets.get_response("index.html", request.scope)

    app.mount("/assets/uplot", _Assets(directory=_uplot_files()))
    app.mount("/assets", assets)


def _uplot_files() -> Path:
    """Found, not imported: the package's Python side would load IPython."""
    package = find_spec("uplot")
    if package is None or package.origin is None:
        raise ModuleNotFoundError(name="uplot-python")
    return Path(package.origin).parent / "static"
