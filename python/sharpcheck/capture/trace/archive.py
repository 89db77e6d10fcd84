"""A trace's container: a ZIP file of JSON and safetensors. This does not import torch."""

import bisect
import io
import re
import struct
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

from sharpcheck.capture.trace import fields, manifest, names
from sharpcheck.capture.trace import format as layout
from sharpcheck.capture.trace.format import Malformed, TraceError

_SHARD_NAME = re.compile(r"data/(0|[1-9][0-9]{0,17})\.safetensors")
_SHARD_BYTES = 4 << 20
_SHARD_BLOBS = 4096
_MAX_SHARD_HEADER_BYTES = 1 << 20
_CACHED_BYTES = 64 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError, OverflowError, RuntimeError)


def write(file: IO[bytes], described: fields.Json, lines: Iterable[bytes], blobs: Iterable[bytes]) -> None:
    # Deflate's fastest level never comes near the limit on expansion.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(layout.MANIFEST, "w") as member:
            member.write(fields.dump({"format": layout.VERSION} | described))
        with archive.open(layout.EVENTS, "w", force_zip64=True) as member:
            member.writelines(lines)
        for first, shard in _shards(blobs):
            archive.writestr(zipfile.ZipInfo(layout.SHARD.format(first=first)), shard, zipfile.ZIP_STORED)


def _shards(blobs: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    import numpy
    import safetensors.numpy

    held: dict[str, numpy.ndarray] = {}
    first = size = 0
    for number, blob in enumerate(blobs):
        if held and (size + len(blob) > _SHARD_BYTES or len(held) == _SHARD_BLOBS):
            yield first, safetensors.numpy.save(held)
            held, first, size = {}, number, 0
        held[str(number)] = numpy.frombuffer(blob, numpy.uint8)
        size += len(blob)
    if held:
        yield first, safetensors.numpy.save(held)


class _Source(io.FileIO):
    """zipfile reads the whole directory in one call, whatever size the file claims for it."""

    largest_read: int | None = layout.MAX_DIRECTORY_BYTES

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and self.largest_read is not None and size > self.largest_read:
            raise Malformed(f"its directory is over the limit of {self.largest_read >> 20} MiB")
        return super().read(size)


class Archive:
    """An open trace. Opening it raises TraceError, and reading it raises Malformed."""

    def __init__(self, path: Path) -> None:
        self._cached: OrderedDict[int, tuple[int, dict[str, bytearray]]] = OrderedDict()
        self._cached_bytes = 0
        self._source = _open(path)
        try:
            self._zip = self._read_directory(path)
            described = self._read_manifest(path)
            absolute_names = names.recall(described.optional("names", str))
            self.manifest = manifest.read(described.document, absolute_names)
            self._renamer = names.Renamer(absolute_names)
            self._firsts = self._list_shards(path.stat().st_size)
        except BaseException as error:
            self._source.close()
            if isinstance(error, Malformed):
                raise layout.damaged(path, error) from None
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    def verify(self) -> None:
        """Checks every checksum, so that nothing is replayed from a damaged file."""
        for _ in self.lines():
            pass
        for first in self._firsts:
            with self._member(layout.SHARD.format(first=first)) as member:
                while member.read(_SHARD_BYTES):
                    pass

    def lines(self) -> Iterator[bytes]:
        with self._member(layout.EVENTS) as member:
            buffered = io.BufferedReader(member, 1 << 16)  # type: ignore[type-var]
            while line := buffered.readline(layout.MAX_JSON_BYTES + 1):
                if not line.endswith(b"\n"):
                    raise Malformed(f"an event is cut off, or over the limit of {layout.MAX_JSON_BYTES >> 20} MiB")
                if not line.startswith(b"{"):
                    raise Malformed("a line of its events is no JSON object")
                yield self._renamer.in_event(line)

    def blob(self, number: int) -> bytearray:
        """The caller must not change it."""
        at = bisect.bisect_right(self._firsts, number)
        found = self._shard(self._firsts[at - 1]).get(str(number)) if at else None
        if found is None:
            raise Malformed(f"it has no blob {number}")
        return found

    def _read_directory(self, path: Path) -> zipfile.ZipFile:
        try:
            archive = zipfile.ZipFile(self._source)
        except _ZIP_ERRORS:
            archive = None
        if archive is not None and layout.MANIFEST in archive.namelist():
            self._source.largest_read = None
            return archive
        if layout.starts_like_a_trace(path):
            raise TraceError(f"{path} is truncated, or its end is damaged. Copy it again, or record it again.")
        raise TraceError(f"{path} is not a trace. Record one with `sharpcheck compare PROGRAM --trace FILE`.")

    def _read_manifest(self, path: Path) -> fields.Fields:
        with self._member(layout.MANIFEST) as member:
            described = fields.parse(member.read(layout.MAX_JSON_BYTES + 1))
        version = described.get("format", int)
        if version > layout.VERSION:
            raise TraceError(
                f"{path} is a trace of format {version}, and this sharpcheck reads formats up to {layout.VERSION}. "
                "Upgrade sharpcheck."
            )
        if version < 1:
            raise Malformed(f"there is no format {version}")
        return described

    def _list_shards(self, file_bytes: int) -> list[int]:
        members = self._zip.infolist()
        if sum(each.compress_size for each in members) > file_bytes:
            raise Malformed("its members claim more bytes than it has")
        if len({each.filename for each in members}) < len(members):
            raise Malformed("two of its members have one name")
        firsts = []
        for each in members:
            if shard := _SHARD_NAME.fullmatch(each.filename):
                firsts.append(int(shard[1]))
                if each.compress_type != zipfile.ZIP_STORED or each.file_size != each.compress_size:
                    raise Malformed(f"{each.filename} is compressed, which tensor data must not be")
            elif each.file_size > max(layout.MAX_JSON_BYTES, layout.MAX_EXPANSION * each.compress_size):
                raise Malformed(f"a member expands beyond the limit of {layout.MAX_EXPANSION} times its size")
        return sorted(firsts)

    @contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        try:
            # zipfile does not bound what the other methods expand to.
            if self._zip.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Malformed(f"{name} is compressed by another method than deflate")
            with self._zip.open(name) as member:
                yield member
        except KeyError:
            raise Malformed(f"it has no {name}") from None
        except _ZIP_ERRORS as error:
            raise Malformed(f"{name} cannot be read ({str(error)[:100] or 'it ends too soon'})") from None

    def _shard(self, first: int) -> dict[str, bytearray]:
        if first not in self._cached:
            self._cached[first] = self._read_shard(layout.SHARD.format(first=first))
            self._cached_bytes += self._cached[first][0]
            while self._cached_bytes > _CACHED_BYTES and len(self._cached) > 1:
                self._cached_bytes -= self._cached.popitem(last=False)[1][0]
        self._cached.move_to_end(first)
        return self._cached[first][1]

    def _read_shard(self, name: str) -> tuple[int, dict[str, bytearray]]:
        import safetensors

        with self._member(name) as member:
            content = member.read()
        if int.from_bytes(content[:8], "little") > _MAX_SHARD_HEADER_BYTES:
            raise Malformed(f"the header of {name} is over the limit of {_MAX_SHARD_HEADER_BYTES >> 20} MiB")
        try:
            entries = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            raise Malformed(f"{name} is not safetensors ({str(error)[:100]})") from None
        return len(content), {key: entry["data"] for key, entry in entries}


def _open(path: Path) -> _Source:
    try:
        # Opening a pipe would wait for ever.
        if path.exists() and not path.is_file():
            raise TraceError(f"{path} is not a file. Give the file that `sharpcheck compare --trace` has written.")
        return _Source(path)
    except OSError as error:
        raise TraceError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
