"""The routes. Those written with plain `def` run on a thread, in the queue for their cost."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Annotated, Any

from anyio import to_thread
from fastapi import FastAPI, Query, Response
from prometheus_client import CONTENT_TYPE_LATEST

from penchant.serve import answers, browsing, catalogue, responses, schemas
from penchant.serve.live.routes import add_live_routes
from penchant.serve.metrics import Metrics
from penchant.serve.plain import PlainLists
from penchant.serve.reloading import Reloader, polling
from penchant.serve.schemas import (
    DEFAULT_N,
    AskedPair,
    ExplainRequest,
    Length,
    ListRequest,
    PredictRequest,
    Share,
    Text,
)
from penchant.serve.wire import Json, JsonRoute, Queues, handle_errors

_PAGE_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_PAGE = {
    f"/{file.name}".removesuffix("index.html"): (file.name, _PAGE_TYPES[suffix])
    for file in files("penchant.serve").joinpath("page").iterdir()
    if (suffix := file.name.rpartition(".")[2]) in _PAGE_TYPES
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
OPEN_PATHS = frozenset(["/ping", *_PAGE])
"""These say nothing of the model, and need no token."""


def make_routes(reloader: Reloader, metrics: Metrics, plain_lists: PlainLists) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with polling(reloader.check), polling(reloader.catch_up):
            yield
            stop_updates()

    app = FastAPI(
        title="Penchant",
        version="1",
        description=f"A body holds at most {schemas.MOST_BODY_BYTES:,} bytes.",
        lifespan=lifespan,
        docs_url=None,  # Both load scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": responses.Problem, "description": "Refused, with the field at fault"}},
    )
    app.router.route_class = JsonRoute
    app.state.queues = queues = Queues.new()
    handle_errors(app)
    stop_updates = add_live_routes(app, reloader, metrics, queues)

    @app.get("/ping", status_code=204, openapi_extra={"security": []})
    async def ping() -> Response:
        """An empty answer, for load balancers."""
        return Response(status_code=204)

    @app.get("/recommend", response_model=responses.Listing)
    async def recommend_to_user(user: Text, n: Length = DEFAULT_N, rating: bool = False) -> Response:
        """A stored user's best unseen items. Someone unknown gets the popular ones, with `fallback` true."""
        if rating:
            request = ListRequest.model_construct(user=user, n=n, rating=True)
            async with queues.of(request.is_costly).turn():
                return await to_thread.run_sync(recommend, request)
        if n <= schemas.MOST_CHEAP:
            return Json(metrics.counted(await plain_lists(user, n)))
        async with queues.costly.turn():
            (found,) = await to_thread.run_sync(
                lambda: answers.recommend_plainly(reloader.current(), [(user, n, False)])
            )
        return Json(metrics.counted(found))

    @app.post("/recommend", response_model=responses.Listing | responses.Listings)
    def recommend(request: ListRequest) -> Response:
        """The best items for a user, a visitor's history, or a batch of `users`."""
        return Json(metrics.counted(answers.recommend(reloader.current(), request)))

    @app.get("/predict", response_model=responses.Prediction)
    def predict_pair(
        user: schemas.QueryId, item: schemas.QueryId, interval: Share | None = None, rating: bool = False
    ) -> Response:
        """One pair's score; for a rating model, the rating."""
        request = PredictRequest(pairs=[AskedPair(user=user, item=item)], interval=interval, rating=rating)
        return Json(answers.predict(reloader.current(), request)["predictions"][0])

    @app.post("/predict", response_model=responses.Predictions)
    def predict(request: PredictRequest) -> Response:
        """Many pairs' scores, in order."""
        return Json(answers.predict(reloader.current(), request))

    @app.get("/similar", response_model=responses.Listing | responses.Neighbors)
    def similar(
        item: Text | None = None,
        user: Text | None = None,
        n: Length = DEFAULT_N,
        min_users: Annotated[int | None, Query(ge=0, le=1 << 31)] = None,
    ) -> Response:
        """The items most like `item`, of those that at least `min_users` touched; or the users most like `user`."""
        return Json(answers.similar(reloader.current(), item, user, schemas.ByAttributes(n=n), min_users))

    @app.post("/similar", response_model=responses.Listing)
    def similar_under_rules(request: schemas.SimilarRequest) -> Response:
        """The items most like `item`, under rules about their attributes."""
        return Json(answers.similar(reloader.current(), request.item, None, request, request.min_users))

    @app.get("/audience", response_model=responses.Neighbors)
    def audience(item: Text, n: Length = DEFAULT_N, include_seen: bool = False) -> Response:
        """The users who are most likely to want `item`, without those who have it."""
        return Json(catalogue.audience(reloader.current(), item, n, include_seen))

    @app.get("/columns", response_model=responses.Columns)
    def columns() -> Response:
        """The items' attributes: each column's kind, and its commonest values or its range."""
        return Json({"columns": reloader.current().columns})

    @app.get("/embedding", response_model=responses.Embedding)
    def embedding(item: Text | None = None, user: Text | None = None, biases: bool = False) -> Response:
        """An item's or a user's vector. With `biases`, their dot product gives the model's ranking."""
        return Json(catalogue.embedding(reloader.current(), item, user, biases))

    @app.get("/explain", response_model=responses.Explanation)
    def explain_to_user(user: schemas.QueryId, item: schemas.QueryId) -> Response:
        """What each of a stored user's items contributes to the score of `item`."""
        return Json(answers.explain(reloader.current(), ExplainRequest(user=user, item=item)))

    @app.post("/explain", response_model=responses.Explanation)
    def explain(request: ExplainRequest) -> Response:
        """The same for a visitor."""
        return Json(answers.explain(reloader.current(), request))

    @app.get("/items", response_model=responses.Found)
    def items(
        ids: Annotated[list[Text], Query(alias="id", max_length=schemas.MOST_N, default_factory=list)],
        q: Annotated[str, Query(max_length=schemas.MOST_CHARACTERS)] = "",
        n: Length = DEFAULT_N,
    ) -> Response:
        """Items whose titles or ids match `q`, the closest first; or one for each `id`; or else the best known."""
        return Json(browsing.items(reloader.current(), q, ids, n))

    @app.get("/latest", response_model=responses.Latest)
    def latest(user: Text, n: Length = DEFAULT_N) -> Response:
        """A user's events, the latest first. A model without times has only the live ones to give."""
        return Json(browsing.latest(reloader.current(), user, n))

    @app.get("/history", response_model=responses.History)
    def history(user: Text, n: Length = schemas.MOST_N) -> Response:
        """A stored user's items, highest value first."""
        return Json(answers.history(reloader.current(), user, n))

    @app.get("/health", response_model=responses.Health)
    async def health() -> Response:
        """The model in use, and when and on how many rows it was trained."""
        deployment = await asyncio.to_thread(reloader.current) if reloader.options.events else reloader.current()
        return Json(answers.health(deployment, reloader.problems))

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def prometheus() -> Response:
        """Metrics in Prometheus's text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    for path, (name, media_type) in _PAGE.items():
        app.add_route(path, _static(name, media_type), ["GET"], include_in_schema=False)
    if reloader.options.token:
        description = app.openapi()
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
    return app


def _static(name: str, media_type: str) -> Any:
    content = files("penchant.serve").joinpath("page", name).read_bytes()

    async def send(request: Any) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return send
