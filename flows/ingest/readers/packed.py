"""The bytes of a file that may be packed, within the limits on size."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from trendlink.flows.ingest.readers.table import Source
from trendlink.flows.warehouse.transient import TRANSIENT
from trendlink.schemas import limits
from trendlink.schemas.spelling import PACKED

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


def unpacked(path: Path, source: Source, most_bytes: int) -> tuple[bytes, str]:
    """The content, and the extension that gives its format."""
    suffix = path.suffix.lower()
    if suffix not in PACKED:
        check_bytes(path.stat().st_size, path, source, most_bytes)
        return path.read_bytes(), suffix
    path.open("rb").close()  # so that a lack of permission is not taken for damage
    try:
        # Measured first and kept second, so that a file past the limit takes no memory.
        with _opened(path, source) as (stream, _):
            size = 0
            while chunk := stream.read(2**22):
                size += len(chunk)
                check_bytes(size, path, source, most_bytes)
        with _opened(path, source) as (stream, inner):
            return stream.read(size), Path(inner).suffix.lower()
    except _DAMAGE as error:
        if getattr(error, "errno", None) in TRANSIENT:
            raise
        rule = f"it cannot be unpacked: it is cut short, damaged, encrypted or no {suffix} file"
        raise source.refusal(rule, "Copy or pack it again, or correct its extension.") from None


def check_bytes(size: int, path: Path, source: Source, most_bytes: int) -> None:
    if size > most_bytes:
        fix = "Leave out what the study does not use, or split the cycle into several files."
        raise source.refusal(f"it holds more than the {most_bytes // 2**20:,} MB that it may", fix)
    if size > max(limits.PACKING_FREE_BYTES, limits.PACKING_RATIO * path.stat().st_size):
        rule = f"it unpacks to more than {limits.PACKING_RATIO} times its size, which is past the limit"
        raise source.refusal(rule, "If it is the right file, unpack it yourself.")


@contextmanager
def _opened(path: Path, source: Source) -> Iterator[tuple[IO[bytes], str]]:
    if opener := _OPENERS.get(path.suffix.lower()):
        with opener(path) as stream:
            yield stream, path.stem
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise source.refusal(
                f"the archive holds {len(names)} files", "Unpack it, and name the data file."
            )
        with archive.open(names[0]) as stream:
            yield stream, names[0]
