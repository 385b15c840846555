"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from threading import Event, Thread

from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from breakeven.api import openapi
from breakeven.api.responses import add_error_handlers
from breakeven.api.routes import kserve, lists, models, monitoring, pages
from breakeven.api.routes.predict import PredictEndpoint
from breakeven.api.server.middleware import Middleware
from breakeven.api.serving.reload import POLL_SECONDS, follow_releases
from breakeven.api.serving.worker import Worker
from breakeven.api.settings import Settings
from breakeven.api.telemetry import prometheus
from breakeven.api.telemetry.tracing import configured_spans


class Service(FastAPI):
    """The FastAPI application. Requests to `/predict` bypass FastAPI's middleware and router, for speed."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            title="breakeven",
            summary="Cost-optimal decisions from a classifier.",
            version=version("breakeven"),
            openapi_url=None,
            redirect_slashes=False,
            lifespan=Service._lifespan,
            # FastAPI's own spans and events would hold paths, queries and the text of exceptions.
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        self.worker = self.state.worker = Worker(settings)
        predict = PredictEndpoint(self.worker)
        self._middleware = Middleware(settings, self.worker.counters, predict.__call__, super().__call__)
        self.serve = self._middleware.serve
        add_error_handlers(self)
        routers = (
            models.general,
            monitoring.general,
            lists.router,
            prometheus.router,
            pages.router,
            kserve.router,
            openapi.router,
        )
        for router in routers:
            self.include_router(router)
        for prefix in ("", "/models/{name}"):
            self.include_router(models.by_model, prefix=prefix)
            self.include_router(monitoring.by_model, prefix=prefix)
            self.router.routes.append(Route(f"{prefix}/predict", predict, methods=["POST"]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.serve(scope, receive, send)

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        """Start following releases and exporting spans, and at shutdown stop both and close the log."""
        stop, self._middleware.spans = Event(), configured_spans()
        Thread(target=self.worker.follow_erasures, args=(stop,), name="erasures", daemon=True).start()
        Thread(target=follow_releases, args=(self.worker.models, stop), name="follow", daemon=True).start()
        histories = self.worker.models.histories
        upkeep = Thread(target=histories.keep_up if histories else None, args=(stop,), name="history", daemon=True)
        upkeep.start()
        reporting = asyncio.create_task(self._keep_publishing_releases())
        try:
            yield
        finally:
            stop.set()
            reporting.cancel()
            if self.worker.decider.log is not None:
                await asyncio.to_thread(upkeep.join, POLL_SECONDS)
                await self.worker.decider.log.close()
            if self._middleware.spans:
                self._middleware.spans.close()

    async def _keep_publishing_releases(self) -> None:
        while True:
            self.worker.publish_releases()
            await asyncio.sleep(POLL_SECONDS)
