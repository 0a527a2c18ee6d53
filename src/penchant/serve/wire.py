"""JSON in and out, and one form for every refusal."""

import re
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from inspect import iscoroutinefunction
from typing import Any, NamedTuple, get_origin

import orjson
from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from penchant.errors import DataError, SettingError
from penchant.runtime.pool import using_threads
from penchant.serve.live.store import StoreError
from penchant.serve.queues import Queue
from penchant.serve.schemas import COSTLY_PATHS, MOST_BODY_BYTES, MOST_CHEAP, MOST_CONTAINERS, Body, Refusal

_MOST_QUOTED = 300
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_MOST_BYTES_ON_THE_LOOP = 1 << 15
_MOST_COSTLY_WAITING = 64  # Each may hold a parsed body of several megabytes.


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return orjson.dumps(content)


def refused(refusal: Refusal, headers: Any = None) -> Response:
    return Json(refusal.body, refusal.status, {"Retry-After": "1"} if refusal.status == 503 else headers)


class Queues(NamedTuple):
    cheap: Queue
    costly: Queue

    @classmethod
    def new(cls) -> Queues:
        return cls(Queue(2), Queue(1, _MOST_COSTLY_WAITING))

    def of(self, is_costly: bool) -> Queue:
        return self.costly if is_costly else self.cheap


class _ReadRequest(Request):
    """One whose body has been read within the limit, and parsed strictly: no NaN, no half characters."""

    async def read(self) -> bytes:
        if "json" not in self.headers.get("content-type", "").partition(";")[0].lower():
            raise Refusal("Content-Type", "send application/json.", 415)
        body = bytearray()
        try:
            async for chunk in self.stream():
                body += chunk
                if len(body) > MOST_BODY_BYTES:
                    raise Refusal("body", f"at most {MOST_BODY_BYTES:,} bytes.", 413)
        except ClientDisconnect:
            raise Refusal("body", "it was cut short.", 400) from None
        self._body = bytes(body)
        return self._body

    def parse(self, kind: type[Body]) -> Body:
        """FastAPI would do it on the event loop. It takes the finished object as it is."""
        if _has_too_many_containers(self._body):
            raise Refusal("body", f"at most {MOST_CONTAINERS:,} lists and objects.")
        try:
            self._json = kind.model_validate(orjson.loads(self._body))
        except orjson.JSONDecodeError as error:
            raise Refusal("body", f"not JSON: {error}.", 400) from None
        except ValidationError as error:
            faults = error.errors(include_url=False, include_context=False, include_input=False)
            raise _invalid([fault | {"loc": ("body", *fault["loc"])} for fault in faults]) from None
        return self._json


def _has_too_many_containers(body: bytes) -> bool:
    """Making hundreds of thousands would stop every other thread for as long. What is cut short makes none."""

    def count(text: bytes) -> int:
        return text.count(b"[") + text.count(b"{")

    if count(body) <= MOST_CONTAINERS or not body.rstrip().endswith((b"]", b"}")):
        return False
    return count(_STRING.sub(b"", body)) > MOST_CONTAINERS


class JsonRoute(APIRoute):
    """It refuses parameters that the route does not have, and has work on threads wait in the queue for its cost."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, on_thread = super().get_route_handler(), not iscoroutinefunction(self.endpoint)
        kind: Any = self.body_field and self.body_field.field_info.annotation
        parameters = {field.alias: get_origin(field.field_info.annotation) for field in self.dependant.query_params}

        async def read_and_handle(request: Request) -> Response:
            queues: Queues = request.app.state.queues
            if request.scope["query_string"] and self.path != "/ping":
                _check_parameters(request, parameters)
            if kind:
                request = _ReadRequest(request.scope, request.receive)
                if is_costly := len(await request.read()) > _MOST_BYTES_ON_THE_LOOP:
                    async with queues.costly.turn():
                        await to_thread.run_sync(request.parse, kind)
                else:
                    is_costly = request.parse(kind).is_costly
            if not on_thread:
                return await handle(request)
            if not kind:
                n = request.query_params.get("n", "")
                is_costly = self.path in COSTLY_PATHS or (n.isdecimal() and float(n) > MOST_CHEAP)
            async with queues.of(is_costly).turn():
                with using_threads(1):
                    return await handle(request)

        return read_and_handle


def _check_parameters(request: Request, known: dict[str, Any]) -> None:
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known:
            takes = f"This route takes {', '.join(known) or 'no parameters'}; see /openapi.json for what POST takes."
            raise Refusal(name[:_MOST_QUOTED], f"is unknown. {takes}")
        if count > 1 and known[name] is None:
            raise Refusal(name, "is given more than once.")


def _invalid(faults: Sequence[Any]) -> Refusal:
    """The first field at fault. Of a union's complaints, the deepest is about the form that was meant."""
    faults = [fault for fault in faults if fault["loc"][:2] == faults[0]["loc"][:2]]
    fault = max(faults, key=lambda fault: (len(fault["loc"]), not fault["type"].endswith("_type")))
    where, *path = fault["loc"]
    inner = [str(step) for step in path[1:] if not str(step).startswith(("list[", "dict[", "constrained-"))]
    message = fault["msg"].removeprefix("Value error, ") + (f" (at {'.'.join(inner)[:_MOST_QUOTED]})" if inner else "")
    return Refusal(str(path[0] if path else where)[:_MOST_QUOTED], f"{message}.")


def handle_errors(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return refused(Refusal(None, f"{error.detail}. See /openapi.json.", error.status_code), error.headers)
        if isinstance(error, RequestValidationError):
            error = _invalid(error.errors())
        if isinstance(error, StoreError):
            error = Refusal(None, str(error), 503)
        return refused(error if isinstance(error, Refusal) else Refusal("body", str(error)))

    for kind in (HTTPException, RequestValidationError, Refusal, DataError, SettingError, StoreError):
        app.add_exception_handler(kind, handle)
