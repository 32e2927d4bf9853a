"""The HTTP gateway. It keeps no state, so any number of them serve one Redis."""

import gc
import socket
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

import uvicorn
from fastapi import Depends, FastAPI, Response
from pydantic.warnings import UnsupportedFieldAttributeWarning

from reach.gateway import (
    agents,
    console,
    errors,
    files,
    fleet,
    handovers,
    health,
    interop,
    metrics,
    operating,
    streams,
    tasks,
    tenants,
    tokens,
    usage,
    waits,
)
from reach.gateway.answering import answer
from reach.gateway.bodies import check_body
from reach.gateway.guard import Guard
from reach.gateway.query import check_query
from reach.gateway.waiting import watcher
from reach.local.listening import listen
from reach_routing.common.errors import StoreUnavailable
from reach_routing.common.payload import Object
from reach_tasks import network
from reach_tasks.fleet.tokens import check_admin_token
from reach_tasks.ledger import location, open_ledger
from reach_tasks.telemetry import tracing
from reach_tasks.telemetry.logs import log, start_logging
from reach_tasks.worker.sweeper import Sweeper


def _carry_on(canvas: str, document: Object) -> None:
    from reach_tasks.celery_app import user_canvas  # Celery is heavy, and most gateways never need it

    user_canvas.carry_on(canvas, document)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    Sweeper(open_ledger(), _carry_on).start()
    yield
    tracing.flush()


def create_app() -> FastAPI:
    # FastAPI silences this about its own aliases, but not for models that are built on first use, as ours are.
    warnings.filterwarnings("ignore", "The 'alias' attribute", UnsupportedFieldAttributeWarning)
    app = FastAPI(
        title="Agent-Reach",
        version=version("agent-reach-celery"),
        lifespan=_lifespan,
        dependencies=[Depends(check_query), Depends(check_body)],
        openapi_url=None,  # FastAPI's own route has no dependencies, and its pages would load from a CDN
        responses=errors.RESPONSES,
        redirect_slashes=False,
        # Its own spans would hold reply_to URLs, which are credentials.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    of_tasks = (tasks, files, streams, waits, handovers)
    for module in (*of_tasks, fleet, agents, tokens, operating, usage, tenants, metrics, interop, console, health):
        app.include_router(module.router)

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return answer(app.openapi())

    errors.install(app)
    app.add_middleware(Guard)
    return app


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        watcher.close()
        await super().shutdown(sockets)


def run(host: str, port: int) -> None:
    start_logging()
    check_admin_token()
    location.connection_options()
    with suppress(StoreUnavailable):  # it answers 503 until Redis is back; an unfit Redis stops it here
        open_ledger().fleet.fresh()
    network.allow_many_sockets()
    listener = listen(host, port)
    log.info("gateway ready", url=f"http://{host}:{port}")
    # No access log: a reply_to URL and a stream's ticket are credentials.
    config = uvicorn.Config(
        create_app(),
        http="h11",  # it bounds the size of headers, and httptools does not
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=3,
        timeout_keep_alive=65,
        backlog=4096,
    )
    gc.freeze()  # or each full collection walks all that has been imported, while every stream waits
    gc.set_threshold(5000)
    _Server(config).run([listener])
