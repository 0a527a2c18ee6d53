"""`POST /events`, `POST /corrections` and `POST /forget`."""

import asyncio
from collections.abc import Callable

from anyio import to_thread
from fastapi import FastAPI, Response

from penchant.errors import PenchantError
from penchant.serve import responses, schemas
from penchant.serve.live.corrections import records_of
from penchant.serve.live.intake import erase
from penchant.serve.live.store import CORRECTIONS, REMOVE_ITEMS, EventStore, Record
from penchant.serve.live.tail import Tail
from penchant.serve.live.updating import Updater
from penchant.serve.metrics import Metrics
from penchant.serve.queues import Batcher
from penchant.serve.reloading import Reloader
from penchant.serve.schemas import Refusal
from penchant.serve.wire import Json, Queues

_MOST_REQUESTS_A_COMMIT = 64


def add_live_routes(app: FastAPI, reloader: Reloader, metrics: Metrics, queues: Queues) -> Callable[[], None]:
    """Returns what stops any update that they have started."""

    def tail() -> Tail:
        if (found := reloader.deployment.tail) is None:
            raise Refusal(None, "The server keeps no events. Start it with --events STORE.", 404)
        return found

    def write(batches: list[list[Record]]) -> list[int]:
        counts = tail().store.append(batches)
        if tail().problem:  # The store is back, and these events must count in the very next list.
            tail().catch_up(retry=True)
        return counts

    writer = Batcher(write, _MOST_REQUESTS_A_COMMIT)
    updater = Updater(reloader.options) if reloader.options.events else None
    updates = Batcher[None, str](lambda asked: [updater.run() if updater else ""] * len(asked), 1 << 30)

    @app.post("/events", response_model=responses.Receipt, responses={503: {"model": responses.Problem}})
    async def events(request: schemas.EventsRequest) -> Response:
        """Store what people did, all of it or none. Once it is answered, it is on disk and counts in their lists."""
        parser = tail().parser
        async with queues.of(request.is_costly).turn():
            records = await to_thread.run_sync(parser.records, request.events)
        stored = await writer.submit(records) if records else 0
        metrics.events.inc(stored)
        return Json({"stored": stored, "repeats": len(records) - stored, "dropped": len(request.events) - len(records)})

    @app.post("/corrections", response_model=responses.Corrected, responses={503: {"model": responses.Problem}})
    async def corrections(request: schemas.CorrectionsRequest) -> Response:
        """Store corrections. Dismissals count at once, and for the others it waits for an update of the model file."""
        tail()
        data, records = reloader.deployment.model.snapshot.dataset, list[Record]()
        for kind in CORRECTIONS:
            named = (one if kind == REMOVE_ITEMS else [*dict(one).values()] for one in getattr(request, kind))
            records += records_of(data, kind, named)
        stored = await writer.submit(records) if records else 0
        try:
            if stored > len(request.dismiss):
                await updates.submit(None)
        except PenchantError as error:
            raise Refusal(None, f"The corrections are stored, and wait for the next update. {error}", 503) from None
        return Json({"stored": stored})

    @app.post("/forget", response_model=responses.Forgotten, responses={503: {"model": responses.Problem}})
    async def forget(request: schemas.ForgetRequest) -> Response:
        """Erase users from the store and the model file. That takes an update, but they are unknown at once."""
        store: EventStore = tail().store
        erased = await asyncio.to_thread(erase, reloader.deployment.model.snapshot.dataset, store, request.users)
        try:
            await updates.submit(None)
        except PenchantError as error:
            raise Refusal(None, f"They are erased from the store and served no more. {error}", 503) from None
        return Json({"erased_events": erased})

    return updater.stop if updater else lambda: None
