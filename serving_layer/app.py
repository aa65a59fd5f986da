"""Puts the API together."""

from importlib.metadata import version

from fastapi import Depends, Response
from fastapi_offline import FastAPIOffline

from serving_layer import dashboard
from serving_layer.backend import Backend
from serving_layer.http import openapi
from serving_layer.http.parameters import only_known_parameters
from serving_layer.http.problems import handle_problems
from serving_layer.middleware import Middleware
from serving_layer.routes import accounts, admin, events, mastodon, operations, reports, trends
from upswell.settings import Settings

DESCRIPTION = """
Trending hashtags: live lists with honest bounds, exact daily counts, and the year in review.

Reads are public. Sending events needs the ingest token, and moderation the admin token or a
moderator's own.
Times are in UTC, and errors are RFC 9457 problem details.
"""


def create_app(settings: Settings) -> Middleware:
    backend = Backend(settings)
    app = FastAPIOffline(
        title="Upswell",
        version=version("upswell"),
        description=DESCRIPTION,
        license_info={"name": "Apache 2.0", "identifier": "Apache-2.0"},
        servers=[{"url": settings.public_url.rstrip("/")}] if settings.public_url else None,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        lifespan=backend.lifespan,
    )
    app.state.backend = backend
    handle_problems(app)
    # Routes are tried in order, and events are the busiest that are routed at all.
    strict = [Depends(only_known_parameters)]
    for module in (events, trends, reports, mastodon, operations):
        checks = None if module is mastodon else strict  # Mastodon's clients send what they like
        app.include_router(module.router, default_response_class=Response, dependencies=checks)
    for module in (admin, accounts):
        app.include_router(module.router, dependencies=strict)
    dashboard.mount(app)
    openapi.complete(app)
    return Middleware(app, backend)
