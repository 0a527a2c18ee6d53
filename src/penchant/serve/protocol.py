"""Uvicorn's HTTP, with limits on how long a request may take to arrive and how large its head may be."""

import asyncio
from http import HTTPStatus
from typing import Any

import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from penchant.serve.schemas import MOST_BODY_BYTES, Refusal

MOST_HEAD_BYTES = 1 << 16
HEAD_SECONDS, BODY_SECONDS = 10.0, 30.0

_PIECE = 1 << 13
_MOST_SENT_BYTES = 16 * MOST_BODY_BYTES  # A client that sends too much sees its 413 only if it is let finish.


class LimitedProtocol(HttpToolsProtocol):
    _in_request = _in_body = False
    _received = 0
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._wait(HEAD_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        for start in range(0, len(data), _PIECE):
            if self.transport.is_closing():
                return
            self._in_request, piece = True, data[start : start + _PIECE]
            self._received += len(piece)
            if self._received > (_MOST_SENT_BYTES if self._in_body else MOST_HEAD_BYTES):
                what = ("a body", MOST_BODY_BYTES) if self._in_body else ("the address and headers", MOST_HEAD_BYTES)
                self._refuse(413 if self._in_body else 431, "At most {1:,} bytes for {0}.".format(*what))
                return
            super().data_received(piece)
        if self._in_request and self._timer is None:  # Most requests arrive whole, and need no timer.
            self._wait(BODY_SECONDS if self._in_body else HEAD_SECONDS)

    def on_message_begin(self) -> None:
        self._in_request = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_body = True
        self._stop_waiting()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_request, self._in_body, self._received = False, False, 0
        self._stop_waiting()
        super().on_message_complete()
        if self.cycle.response_complete:  # It was answered early, and the rest of its body has stopped the idle timer.
            self._wait(self.timeout_keep_alive)

    def _wait(self, seconds: float) -> None:
        self._timer = self.loop.call_later(
            seconds, self._refuse, 408, f"The request took over {seconds:g} s to arrive."
        )

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _refuse(self, status: int, message: str) -> None:
        is_unanswered = (
            not self.cycle.response_started if self._in_body else not self.cycle or self.cycle.response_complete
        )
        if self._in_request and is_unanswered and not self.transport.is_closing():
            body = orjson.dumps(Refusal(None, message).body)
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\ncontent-length: {len(body)}"
            self.transport.write(f"{head}\r\ncontent-type: application/json\r\n\r\n".encode() + body)
        self.transport.close()
