"""The ASGI application: its routes, its middleware, and its answers to a faulty request."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from nextword import UserError, __version__
from nextword_serving.http import schemas
from nextword_serving.http.guard import Guard, json_response, refusal
from nextword_serving.http.live_model import LiveModel
from nextword_serving.http.metrics import Measured, new_registry
from nextword_serving.http.page_files import add_page
from nextword_serving.http.policy import DEFAULT, Policy
from nextword_serving.http.tasks import add_tasks

_DESCRIPTION = (
    "Besides the statuses listed for each operation, an unknown path gets 404, a wrong method "
    "405, and a path with a trailing slash is redirected with 307."
)


class _DirectRoute(APIRoute):
    """Hands a valid body straight to an endpoint whose one parameter is `asked`.

    FastAPI's general handler costs a fifth of a small request's time, so it gets only the rest.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        general, schema = super().get_route_handler(), self.endpoint.__annotations__.get("asked")

        async def handle(request: Request) -> Response:
            if not schema or request.headers.get("content-type") != "application/json":
                return await general(request)
            try:
                asked = schema.model_validate(await request.json())
            except (ValueError, RecursionError, ClientDisconnect):
                return await general(request)
            return await self.endpoint(asked)

        return handle


def create_app(
    live: LiveModel, api_key: str | None = None, *, is_open: bool = False, policy: Policy = DEFAULT
) -> FastAPI:
    """Without a key, and unless `is_open`, it answers only requests addressed to localhost."""
    app = FastAPIOffline(
        title="nextword", description=_DESCRIPTION, version=__version__, redoc_url=None
    )
    app.router.route_class = _DirectRoute
    add_tasks(app, live, policy)
    registry = new_registry(live)

    @app.get("/health", response_model=schemas.Health, responses=schemas.errors())
    async def health() -> Response:
        name, model = live.current
        facts = {"tokenizer": str(model.codec.tokenizer), "vocabulary": len(model.vocabulary)}
        return json_response({"status": "ok", "model": name, **facts})

    @app.get("/metrics", response_class=Response, responses=schemas.errors(401))
    async def metrics() -> Response:
        """Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    add_page(app)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(UserError, _refuse)
    app.add_middleware(Guard, api_key, local_only=not (api_key or is_open))
    app.add_middleware(Measured, registry, {r.path for r in app.routes if isinstance(r, APIRoute)})
    _document_key(app, api_key)
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    """Name the fault in one sentence. The input is not echoed: it may be large or malformed."""
    if not isinstance(error, RequestValidationError):
        return refusal(422, str(error))
    if "json" not in request.headers.get("content-type", ""):
        return refusal(415, "Send a JSON object, with `Content-Type: application/json`.")
    fault = error.errors()[0]
    if isinstance(cause := fault.get("ctx", {}).get("error"), UserError):
        return refusal(422, str(cause))
    return refusal(422, f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg']}.")


def _document_key(app: FastAPI, api_key: str | None) -> None:
    """Declare the key in the OpenAPI document, which gives /docs its Authorize button."""
    if api_key:
        document = app.openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
