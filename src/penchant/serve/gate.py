"""What every request meets first: the checks on who is asking, the clock, and a short cut for the commonest one."""

import re
from functools import lru_cache
from hmac import compare_digest
from time import perf_counter
from urllib.parse import unquote_plus

import orjson
from fastapi import Response
from starlette.types import Message, Receive, Scope, Send

from penchant.serve.metrics import Metrics
from penchant.serve.options import TOKEN_VARIABLE, is_loopback
from penchant.serve.plain import PlainLists
from penchant.serve.reloading import Reloader, is_proxied
from penchant.serve.routes import OPEN_PATHS, make_routes
from penchant.serve.schemas import DEFAULT_N, MOST_CHARACTERS, MOST_CHEAP, Refusal
from penchant.serve.wire import refused

_plain_query = re.compile(rb"user=([!-%%'-~]{1,%d})(?:&n=([1-9][0-9]{0,8}))?" % MOST_CHARACTERS).fullmatch
_FROM_PROXIES = frozenset(
    [b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip", b"via"]
)
_JSON = (b"content-type", b"application/json")


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    return is_loopback(re.sub(r":\d*$", "", host.decode("latin-1")).strip("[]"))


class Gate:
    """The ASGI application."""

    def __init__(self, reloader: Reloader) -> None:
        self._metrics = Metrics(reloader)
        self._plain_lists = PlainLists(reloader)
        self._routes = make_routes(reloader, self._metrics, self._plain_lists)
        self._paths = {getattr(route, "path", "") for route in self._routes.routes}
        self._token = (reloader.options.token or "").encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._routes(scope, receive, send)
        started, path, status = perf_counter(), scope["path"], 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        given = dict(scope["headers"])
        is_proxied.set(not _FROM_PROXIES.isdisjoint(given))
        try:
            refusal = self._refusal(path, given)
            if refusal is None and path == "/recommend" and (body := await self._short_cut(scope)):
                status, headers = 200, [_JSON, (b"content-length", b"%d" % len(body))]
                await send({"type": "http.response.start", "status": status, "headers": headers})
                await send({"type": "http.response.body", "body": body})
            else:
                await (refusal or self._routes)(scope, receive, noting_status)
        except Refusal as error:
            await refused(error)(scope, receive, noting_status)
        finally:
            self._metrics.seconds(path if path in self._paths else "other", status).observe(perf_counter() - started)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> Response | None:
        if not self._token:
            if is_proxied.get() and path != "/ping":
                return refused(
                    Refusal(None, f"A request through a proxy is not a local one. Set {TOKEN_VARIABLE}.", 403)
                )
            # A web page elsewhere can point its own name at this machine, but cannot hide that name.
            if _names_loopback(headers.get(b"host", b"localhost")):
                return None
            return refused(Refusal("Host", f"must be localhost or its address, unless {TOKEN_VARIABLE} is set.", 403))
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if path in OPEN_PATHS or (compare_digest(given.strip(), self._token) and scheme.lower() == b"bearer"):
            return None
        return refused(Refusal("Authorization", "send Bearer and the token.", 401), {"WWW-Authenticate": "Bearer"})

    async def _short_cut(self, scope: Scope) -> bytes | None:
        """FastAPI takes longer over a query than the model over its list. Anything unusual is still left to it."""
        query = _plain_query(scope["query_string"])
        if not (query and scope["method"] == "GET") or (n := int(query[2] or DEFAULT_N)) > MOST_CHEAP:
            return None
        return orjson.dumps(self._metrics.counted(await self._plain_lists(unquote_plus(query[1].decode()), n)))
