"""JSON in and out, and one form for every refusal."""

from collections.abc import Callable, Coroutine
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from penchant.errors import DataError, SettingError
from penchant.serve.schemas import MOST_BODY_BYTES, Refusal

_MOST_QUOTED = 300


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return orjson.dumps(content)


def refused(refusal: Refusal, headers: Any = None) -> Response:
    return Json(refusal.body, refusal.status, headers)


class _ReadRequest(Request):
    """One whose body has been read within the limit, and parsed strictly: no NaN, no half characters."""

    async def read(self) -> None:
        if "json" not in self.headers.get("content-type", "").lower():
            raise Refusal("Content-Type", "send application/json.", 415)
        body = bytearray()
        try:
            async for chunk in self.stream():
                body += chunk
                if len(body) > MOST_BODY_BYTES:
                    raise Refusal("body", f"at most {MOST_BODY_BYTES:,} bytes.", 413)
            self._body, self._json = bytes(body), orjson.loads(body)
        except (orjson.JSONDecodeError, ClientDisconnect) as error:
            raise Refusal("body", f"not JSON: {error}.", 400) from None


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_and_handle(request: Request) -> Response:
            read = _ReadRequest(request.scope, request.receive)
            await read.read()
            return await handle(read)

        return read_and_handle if self.body_field else handle


def _invalid(error: RequestValidationError) -> Refusal:
    """The first field at fault. Of a union's complaints, the deepest is about the form that was meant."""
    faults = error.errors()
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
            error = _invalid(error)
        return refused(error if isinstance(error, Refusal) else Refusal("body", str(error)))

    for kind in (HTTPException, RequestValidationError, Refusal, DataError, SettingError):
        app.add_exception_handler(kind, handle)
