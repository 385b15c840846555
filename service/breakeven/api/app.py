"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from threading import Event, Thread
from typing import Any

from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from breakeven.api import inference, monitoring, pages, prometheus, routes
from breakeven.api.capacity import Capacity
from breakeven.api.counters import Counters
from breakeven.api.desk import Desk
from breakeven.api.documents import ERRORS
from breakeven.api.following import POLL_SECONDS, follow
from breakeven.api.front import Front
from breakeven.api.openapi import describe_service
from breakeven.api.predict import Predict
from breakeven.api.recorder import Recorder
from breakeven.api.responses import handle_errors
from breakeven.api.settings import Settings
from breakeven.api.shelf import Shelf


class Service(FastAPI):
    """FastAPI, with prediction requests taken off ahead of its middleware and router."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            title="breakeven",
            summary="Cost-optimal decisions from a classifier.",
            version=version("breakeven"),
            responses=ERRORS,
            docs_url=None,
            redoc_url=None,
            lifespan=Service._running,
        )
        self.shelf = self.state.shelf = Shelf(settings)
        self.state.log = self._recorder = None
        if settings.log is not None:
            # A server without a log starts sooner, and stays smaller, without the database libraries.
            from breakeven.monitoring.log import DecisionLog

            self.state.log = DecisionLog(settings.log, create=True)
            self._recorder = Recorder(self.state.log)
        self.state.counters = Counters(settings.counters, self.shelf)
        self.state.queries = Capacity(settings.max_in_flight, "queries in flight")
        self.desk = self.state.desk = Desk(self.state.counters, self._recorder, settings.max_in_flight)
        predict = Predict(self.shelf, self.desk)
        self.front = Front(settings, self.state.counters, self.state.queries, predict, super().__call__)
        handle_errors(self)
        for router in (routes.general, monitoring.general, prometheus.router, pages.router, inference.router):
            self.include_router(router)
        for prefix in ("", "/models/{name}"):
            self.include_router(routes.by_model, prefix=prefix)
            self.include_router(monitoring.by_model, prefix=prefix)
            self.router.routes.append(Route(f"{prefix}/predict", predict, methods=["POST"]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.front.serve(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        return describe_service(self, self.shelf)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        stop = Event()
        Thread(target=follow, args=(self.shelf, stop), name="follow", daemon=True).start()
        reporting = asyncio.create_task(self._report_releases())
        try:
            yield
        finally:
            stop.set()
            reporting.cancel()
            if self._recorder is not None:
                await self._recorder.close()

    async def _report_releases(self) -> None:
        while True:
            self.state.counters.releases()
            await asyncio.sleep(POLL_SECONDS)
