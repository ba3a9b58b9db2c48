"""Stream the events of a Chrome trace, in constant memory, as far as the file goes.

The fast way hands msgspec many events at a time, cut where an event seems to end. The cut needs no proof: if it is
wrong, the piece is not valid JSON. A piece that fails, and the file's last events, are read one event at a time by a
slower, forgiving parser.
"""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO, TypeVar

import msgspec
from isal import isal_zlib

from rankscope.trace.readers.compression import CUT_OFF as CUT_OFF
from rankscope.trace.readers.compression import GZIP, MAX_BYTES
from rankscope.trace.readers.format import TraceError

T = TypeVar("T")

MAX_EVENT_BYTES = 8 << 20
MAX_METADATA_BYTES = 16 << 20  # before the events, and again after them

_CHUNK = 1 << 18  # measured: a larger one falls out of the cache, and its buffers take fresh pages
_FIRST_BYTES = 1 << 20
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_PHASE = re.compile(rb'"ph"\s*:\s*"."')
_BETWEEN = rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|ts|dur|pid|tid|id)"\s*:)'
_BETWEEN_BYTES, _BETWEEN_TEXT = re.compile(_BETWEEN), re.compile(_BETWEEN.decode())
_SEPARATORS = re.compile(r"[\s,]*")
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')
_NOT_A_NUMBER = re.compile(r"(?<=[:,\[])(\s*)-?(?:nan|inf)\b(?=\s*[,\]}])", re.IGNORECASE)
_STRICT, _FORGIVING = json.JSONDecoder(), json.JSONDecoder(strict=False)
OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive; unpack it first",
    b"7z\xbc\xaf": "a 7z archive; unpack it first",
    b"Rar!": "a RAR archive; unpack it first",
    b"\x04\x22\x4d\x18": "compressed with LZ4; unpack it first",
    b"version https://git-lfs": "a Git LFS pointer; run git lfs pull",
    b"\x80": "a Python pickle, such as a memory snapshot",
}
OTHER_SUFFIXES = (".7z", ".rar", ".lz4")  # these may well hold traces, so they are not passed over in silence

BAD_TEXT = "it holds bad UTF-8, control characters, stray backslashes or nan"


def _raw(file: BinaryIO, damage: list[str]) -> Iterator[bytes]:
    data = file.read(_CHUNK)
    if not data.startswith(GZIP):
        yield data
        yield from iter(lambda: file.read(_CHUNK), b"")
        return
    # Small steps, so that little is lost before a corrupt block.
    step = _CHUNK // 16
    pieces = (
        chunk[at : at + step]
        for chunk in chain([data], iter(lambda: file.read(_CHUNK), b""))
        for at in range(0, len(chunk), step)
    )
    inflater = isal_zlib.decompressobj(31)
    try:
        for piece in pieces:
            while True:
                if inflater.eof:
                    if not piece.strip(b"\0"):
                        break
                    inflater = isal_zlib.decompressobj(31)  # a further member
                yield (inflated := inflater.decompress(piece, _CHUNK))
                piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                if not piece and len(inflated) < _CHUNK:
                    break
    except isal_zlib.error:  # type: ignore[misc]
        damage.append("its gzip stream is corrupt")
    else:
        if not inflater.eof:
            damage.append(CUT_OFF)


def chunks_of(file: BinaryIO, damage: list[str] | None = None) -> Iterator[bytes]:
    """The text of a gzipped or plain file, as UTF-8 with no byte-order mark."""
    chunks = filter(None, _raw(file, [] if damage is None else damage))
    first = b""
    while len(first) < 64 and (more := next(chunks, b"")):
        first += more
    text: Iterator[bytes] = chain([first], chunks)
    if (codec := json.detect_encoding(first)) != "utf-8":  # UTF-8 goes to the parser as it is, which saves two copies
        text = map(str.encode, codecs.iterdecode(text, codec, errors="replace"))
    size = 0
    for chunk in text:
        if (size := size + len(chunk)) > MAX_BYTES:
            raise TraceError(f"is larger than the limit of {MAX_BYTES >> 30} GiB.")
        yield chunk


def _repaired(text: str) -> str:
    return _NOT_A_NUMBER.sub(r"\1null", _ESCAPE.sub(lambda found: found[0] if found[1] else r"\\", text))


def _too_deep() -> TraceError:
    return TraceError("is nested more deeply than the limit, which is about 1,000 levels.")


def _metadata(text: bytes) -> dict[str, Any] | None:
    """`text` is the members of an object, perhaps with commas at its ends. None if they are not whole."""
    members = text.decode(errors="replace").strip().strip(",")
    for candidate in (members, _repaired(members)):
        try:
            found: dict[str, Any] = _FORGIVING.decode(f"{{{candidate}}}")
            return found
        except ValueError:
            continue
        except RecursionError:
            raise _too_deep() from None
    return None


def _salvaged(text: bytes) -> dict[str, Any]:
    info = re.search(rb'"distributedInfo"\s*:\s*\{([^\[{}]*)', text)
    numbers = re.findall(rb'"(rank|world_size)"\s*:\s*(\d{1,9})\s*(?=,|$)', info[1]) if info else []
    return {"distributedInfo": {key.decode(): int(value) for key, value in numbers}} if numbers else {}


def refusal(head: bytes) -> TraceError:
    if not head.strip():
        return TraceError("is empty.")
    if other := next((name for magic, name in OTHER_FORMATS.items() if head.startswith(magic)), None):
        return TraceError(f"is not a timeline: it is {other}.")
    if re.search(rb'"nodes"\s*:', head) and re.search(rb'"schema"\s*:', head):
        return TraceError("is not a timeline: it is a PyTorch execution trace, which has a graph and no times.")
    if head.lstrip().startswith(b"{"):
        within = f" in its first {MAX_METADATA_BYTES >> 20} MiB" if len(head) > MAX_METADATA_BYTES else ""
        return TraceError(f"is not a timeline: it has no list named traceEvents{within}.")
    return TraceError("is not a timeline: it is not JSON.")


class TraceReader:
    """`metadata` and `damage` are complete once `batches` has run out."""

    def __init__(self, file: BinaryIO) -> None:
        self.metadata: dict[str, Any] = {}
        self._damage: list[str] = []
        self.skipped = 0
        self._chunks = chunks_of(file, self._damage)
        self._is_bare = False
        self._ended = False
        self._buffer = self._read_head()
        self._refuse_other_lists()

    @property
    def damage(self) -> list[str]:
        skipped = [f"{self.skipped:,} of its events could not be read"] if self.skipped else []
        return [*dict.fromkeys(self._damage), *skipped]

    def _read_head(self) -> bytes:
        head = b""
        for chunk in self._chunks:
            searched, head = max(0, len(head) - 256), head + chunk if head else chunk.lstrip()
            if head.startswith(b"["):
                self._is_bare = True
                return head[1:]
            if head.startswith(b"{") and (key := _EVENTS_KEY.search(head, searched)):
                self._take_metadata(head[1 : key.start()])
                return head[key.end() :]
            if head[:1] not in b"{" or len(head) > MAX_METADATA_BYTES:
                break
        if self._damage and head[:1] in b"{":
            raise TraceError(f"has no events: {self._damage[0]}.")
        raise refusal(head)

    def _refuse_other_lists(self) -> None:
        """A list of losses or of records would go to the slow parser, one element at a time."""
        while not (found := _PHASE.search(self._buffer)) and len(self._buffer) < _FIRST_BYTES:
            if not (more := next(self._chunks, None)):
                break
            self._buffer += more
        if not found and re.match(rb"\s*(?:[^\s{\]]|\{.*?\}\s*[,\]])", self._buffer, re.DOTALL):
            raise TraceError("is not a timeline: its list holds no trace events.")

    def _take_metadata(self, text: bytes, is_whole: bool = True) -> None:
        found = _metadata(text)
        if found is None and is_whole:
            self._damage.append("a part of its metadata could not be read")
        self.metadata |= _salvaged(text) if found is None else found

    def batches(self, event_type: type[T]) -> Iterator[list[T]]:
        decoder = msgspec.json.Decoder(list[event_type], strict=False)  # type: ignore[valid-type]
        buffer, self._buffer = self._buffer, b""
        rest = b""  # what the last piece left over. It is kept apart, so that a chunk is copied only once.
        while not self._ended:
            chunk = next(self._chunks, None)
            if cut := _last_boundary(buffer):
                try:
                    yield self._quickly(decoder, rest, memoryview(buffer)[: cut.start() + 1])
                    buffer = buffer[cut.end() :]
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    events, buffer = self._slowly(decoder, rest + buffer, at_end=False)
                    yield events
            else:
                buffer = rest + buffer
            if not self._ended and (chunk is None or len(buffer) > _CHUNK):
                events, buffer = self._slowly(decoder, buffer, at_end=chunk is None)
                yield events
            if not self._ended and len(buffer) > MAX_EVENT_BYTES:
                raise TraceError(f"has an event that is larger than the limit of {MAX_EVENT_BYTES >> 20} MiB.")
            rest, buffer = buffer, chunk or b""
            if chunk is None and not self._ended:
                self._damage.append(CUT_OFF)
                return
        self._read_tail(rest + buffer)

    def _quickly(self, decoder: "msgspec.json.Decoder[list[T]]", rest: bytes, more: memoryview) -> list[T]:
        piece = b"".join((b"[", rest, more, b"]"))
        if not piece.isascii():
            piece.decode()  # msgspec does not check the text that it skips
        return decoder.decode(piece)

    def _slowly(self, decoder: "msgspec.json.Decoder[list[T]]", buffer: bytes, at_end: bool) -> tuple[list[T], bytes]:
        """The events that are whole, and the rest of the buffer."""
        text, at, events = buffer.decode(errors="surrogateescape"), 0, []
        while (at := _SEPARATORS.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] == "]":
                self._ended, at = True, at + 1
                break
            event, end = self._one(text, at, at_end)
            if end is None:
                break
            at = end
            try:
                clean = json.dumps(event, ensure_ascii=False).encode(errors="replace")
                events += decoder.decode(b"[%b]" % re.sub(rb"(?<=[:,\[] )-?(?:NaN|Infinity)(?=[,\]}])", b"null", clean))
            except msgspec.DecodeError:
                self.skipped += 1
            except RecursionError:
                raise _too_deep() from None
        if re.search("[\udc80-\udcff]", text[:at]):
            self._damage.append(BAD_TEXT)
        return events, text[at:].encode(errors="surrogateescape")

    def _one(self, text: str, at: int, at_end: bool) -> tuple[object, int | None]:
        """The event that starts here (None if it is beyond repair) and its end (None if more text is needed)."""
        boundary = _BETWEEN_TEXT.search(text, at)
        alone = text[at : boundary.start() + 1] if boundary else text[at:]
        try:
            # On the event alone first, since a parser's error costs time in proportion to the text before it.
            for parser, candidate in ((_STRICT, alone), (_FORGIVING, _repaired(alone)), (_FORGIVING, text[at:])):
                try:
                    event, length = parser.raw_decode(candidate)
                except ValueError:
                    continue
                if candidate.startswith(alone) and parser is _FORGIVING and length > len(alone):
                    return event, at + length  # what seemed its end lay inside it
                if parser is _FORGIVING or re.search(r"[:,\[]\s*-?(?:NaN|Infinity)\b", candidate[:length]):
                    self._damage.append(BAD_TEXT)
                return event, at + len(alone) - (len(candidate) - length)
        except RecursionError:
            raise _too_deep() from None
        if boundary and (at_end or _BETWEEN_TEXT.search(text, boundary.end()) or len(alone) < len(text) - at - 4096):
            return None, boundary.end()
        return None, None

    def _read_tail(self, tail: bytes) -> None:
        for chunk in self._chunks:
            if len(tail := tail + chunk) > MAX_METADATA_BYTES:
                self._damage.append(f"only {MAX_METADATA_BYTES >> 20} MiB of what follows its events was read")
                self.metadata |= _salvaged(tail)
                return
        tail = tail.rstrip()
        if self._is_bare:
            if tail:
                self._damage.append("something follows its events")
            return
        if not tail.endswith(b"}"):
            self._damage.append(CUT_OFF)
        self._take_metadata(tail.removesuffix(b"}"), is_whole=tail.endswith(b"}"))


def _last_boundary(buffer: bytes) -> re.Match[bytes] | None:
    for reach in (1024, 8192, len(buffer)):
        if found := list(_BETWEEN_BYTES.finditer(buffer, max(0, len(buffer) - reach))):
            return found[-1]
    return None


def read_header(file: BinaryIO) -> dict[str, Any]:
    """The keys that come before the events."""
    return TraceReader(file).metadata
