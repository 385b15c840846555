"""The ASGI application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from breakeven.api import inference, pages, routes
from breakeven.api.desk import Desk
from breakeven.api.documents import ERRORS
from breakeven.api.openapi import describe_service
from breakeven.api.predict import Predict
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
        )
        self.shelf = self.state.shelf = Shelf(settings)
        self.desk = self.state.desk = Desk()
        self._predict = Predict(self.shelf, self.desk)
        handle_errors(self)
        for router in (routes.general, pages.router, inference.router):
            self.include_router(router)
        for prefix in ("", "/models/{name}"):
            self.include_router(routes.by_model, prefix=prefix)
            self.router.routes.append(Route(f"{prefix}/predict", self._predict, methods=["POST"]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            path = scope["path"]
            if path == "/predict":
                return await self._predict(scope, receive, send)
            match path.split("/"):
                case ["", "models", name, "predict"] if name:
                    scope["path_params"] = {"name": name}
                    return await self._predict(scope, receive, send)
        return await super().__call__(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        return describe_service(self, self.shelf)
