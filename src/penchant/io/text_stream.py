"""A text file of any kind as UTF-8, a block of whole lines at a time."""

import codecs
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa

from penchant.errors import DataError, SettingError

BLOCK_BYTES = 1 << 19
_ENCODING_SAMPLE, _START_SAMPLE = 1 << 20, 1 << 18
_START_LINES = 100
_LINE_END = re.compile(rb"\r\n|\r|\n")


def whole_lines(block: bytes) -> int:
    """Where the last whole line ends."""
    feed = block.rfind(b"\n")
    return max(feed, block.rfind(b"\r", feed + 1)) + 1


class TextStream:
    def __init__(self, path: Path, gzipped: bool, encoding: str | None) -> None:
        self.path, self._compression = path, "gzip" if gzipped else "detect"
        self.encoding = encoding or self._detect_encoding()
        try:
            self._is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
            b"a".decode(self.encoding, "replace")  # Some codecs, such as base64, are not for text.
        except LookupError:
            raise SettingError(f"Unknown encoding {self.encoding!r}. Try 'utf-8' or 'cp1252'.") from None

    def _open(self) -> Any:
        return pa.input_stream(self.path, self._compression)

    def _head(self, size: int) -> bytes:
        with self._open() as stream:
            return stream.read(size)

    def _detect_encoding(self) -> str:
        head = self._head(_ENCODING_SAMPLE)
        if len(head) == _ENCODING_SAMPLE and (end := whole_lines(head)):
            head = head[: end - end % 2]  # Neither half a character of UTF-8 nor of UTF-16.
        found = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
        if found is None:
            raise DataError(f"{self.path} is not text in a usual encoding. Name its encoding with encoding=.")
        return found.encoding

    def first_lines(self) -> list[str]:
        head = self._head(_START_SAMPLE)
        start = head.decode(self.encoding, "replace").lstrip("\ufeff")
        if not start.strip():
            raise DataError(f"{self.path} is empty.")
        lines = re.split(r"\r\n|\r|\n", start, maxsplit=_START_LINES)
        is_cut = len(lines) > _START_LINES or (len(head) == _START_SAMPLE and len(lines) > 1)
        return lines[:-1] if is_cut else lines

    def expected_rows(self, lines: list[str]) -> int:
        """A generous guess from the first lines. Room that is never written to takes no memory."""
        return 2 * self.path.stat().st_size * len(lines) // sum(len(line) + 2 for line in lines)

    def blocks(self, skipped_lines: int = 0, end_of_rows: Callable[[bytes], int] = whole_lines) -> Iterator[bytes]:
        with self._open() as raw:
            stream = raw if self._is_utf8 else pa.transcoding_input_stream(raw, self.encoding, "utf8")
            rest = stream.read(BLOCK_BYTES // 2).removeprefix(codecs.BOM_UTF8)
            if skipped_lines:
                rest = b"".join(_LINE_END.split(rest, skipped_lines)[skipped_lines:])
            while more := stream.read(max(BLOCK_BYTES, len(rest))):
                block = rest + more
                end = end_of_rows(block)
                rest = block[end:]
                if end:
                    yield block[:end]
            if rest.strip():
                yield rest + b"\n"

    def undecodable(self) -> DataError:
        return DataError(f"{self.path} is not all {self.encoding}. Name its encoding with encoding=.")
