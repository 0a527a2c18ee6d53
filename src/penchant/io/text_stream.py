"""A text file of any kind as UTF-8, a block of whole lines at a time."""

import codecs
import re
from collections.abc import Callable, Iterator

import charset_normalizer

from penchant.errors import DataError, SettingError
from penchant.io.locations import File

BLOCK_BYTES = 1 << 19
LONGEST_LINE = 1 << 24
_ENCODING_SAMPLE, _START_SAMPLE = 1 << 20, 1 << 18
_START_LINES, _FEWEST_LINES = 100, 4
_LINE_END = re.compile(rb"\r\n|\r|\n")


def whole_lines(block: bytes) -> int:
    """Where the last whole line ends. A return at the very end may have its line feed still to come."""
    feed = block.rfind(b"\n")
    return max(feed, block.rfind(b"\r", feed + 1, -1)) + 1


def count_lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


class TextStream:
    def __init__(self, file: File, encoding: str | None) -> None:
        self._file, self.label, self._starts_long = file, file.label, False
        self.encoding = encoding or self._detect_encoding()
        try:
            self._is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
            b"a".decode(self.encoding, "replace")  # Some codecs, such as base64, are not for text.
        except LookupError:
            raise SettingError(f"Unknown encoding {self.encoding!r}. Try 'utf-8' or 'cp1252'.") from None

    def _detect_encoding(self) -> str:
        head = self._file.head(_ENCODING_SAMPLE)
        if len(head) == _ENCODING_SAMPLE and (end := whole_lines(head)):
            head = head[: end - end % 2]  # Neither half a character of UTF-8 nor of UTF-16.
        found = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
        if found is None:
            raise DataError(f"{self.label} is not text in a usual encoding. Name its encoding with encoding=.")
        return found.encoding

    def first_lines(self) -> list[str]:
        for size in (_START_SAMPLE, LONGEST_LINE):
            head = self._file.head(size)
            if len(head) < size or max(head.count(b"\n"), head.count(b"\r")) >= _FEWEST_LINES:
                break
        start = head.decode(self.encoding, "replace").lstrip("\ufeff")
        if not start.strip():
            raise DataError(f"{self.label} is empty.")
        count = _START_LINES if size == _START_SAMPLE else _FEWEST_LINES
        lines = start.replace("\r\n", "\n").replace("\r", "\n").split("\n", count)
        self._starts_long = len(head) == size and len(lines) == 1
        is_cut = len(lines) > count or (len(head) == size and len(lines) > 1)
        return lines[:-1] if is_cut else lines

    def require_short_lines(self) -> None:
        """Call it after `first_lines`."""
        if self._starts_long:
            raise self._too_long()

    def _too_long(self) -> DataError:
        return DataError(f"{self.label} has a line of over {LONGEST_LINE >> 20} MB, which is no row. Check the file.")

    def expected_rows(self, lines: list[str]) -> int:
        """A generous guess from the first lines. Room that is never written to takes no memory."""
        return 2 * self._file.size * len(lines) // sum(len(line) + 2 for line in lines)

    def pieces(self) -> Iterator[bytes]:
        """All the text, cut anywhere."""
        decoder = codecs.getincrementaldecoder(self.encoding)()
        with self._file.open() as stream:
            size = BLOCK_BYTES // 2  # The first block is parsed while the other threads wait.
            while piece := stream.read(size):
                piece = piece if self._is_utf8 else decoder.decode(piece).encode()
                yield piece if size == BLOCK_BYTES else piece.removeprefix(codecs.BOM_UTF8)
                size = BLOCK_BYTES
        decoder.decode(b"", final=True)

    def blocks(self, skipped_lines: int = 0, end_of_rows: Callable[[bytes], int] = whole_lines) -> Iterator[bytes]:
        rest = b""
        for piece in self.pieces():
            block = rest + piece
            if skipped_lines and count_lines(block[:-1]) >= skipped_lines:
                block, skipped_lines = _LINE_END.split(block, skipped_lines)[-1], 0
            end = 0 if skipped_lines else end_of_rows(block)
            if len(rest := block[end:]) > LONGEST_LINE:
                raise self._too_long()
            if end:
                yield block[:end]
        rest = b"".join(_LINE_END.split(rest, skipped_lines)[skipped_lines:]) if skipped_lines else rest
        if rest.strip():
            yield rest + b"\n"

    def undecodable(self) -> DataError:
        return DataError(f"{self.label} is not all {self.encoding}. Name its encoding with encoding=.")
