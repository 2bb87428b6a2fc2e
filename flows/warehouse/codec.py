"""Values as a JSON tree whose arrays and tables are members of a zip file. Loading runs no stored code."""

import io
import json
from dataclasses import fields, is_dataclass
from enum import Enum
from hashlib import sha256
from math import prod
from pkgutil import resolve_name
from threading import Lock
from typing import Any, Literal
from zipfile import ZipFile

import numpy as np
import polars as pl
import pyarrow as pa
from pydantic import BaseModel

from trendlink.flows.warehouse.records import FORMAT_2_RECORDS, NAMES, RECORDS

# numpy reads an array's header with `ast`, which in Python 3.11 can fail when two threads use it at once.
_PARSING = Lock()


def encode(value: Any, archive: ZipFile) -> Any:
    """Members are named by their content, so a hash of the tree is a hash of the value."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Enum):
        return {"enum": _record_name(value), "value": value.value}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [encode(entry, archive) for entry in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value), archive)}
    if isinstance(value, dict):
        return {"dict": [encode(list(pair), archive) for pair in value.items()]}
    if isinstance(value, np.ndarray):
        return _put_array(value, archive)
    if isinstance(value, pl.DataFrame):
        return {"frame": _put_frame(value, archive) if value.width else None}
    if is_dataclass(value) or isinstance(value, BaseModel):
        names = [field.name for field in fields(value)] if is_dataclass(value) else type(value).model_fields
        trees = {name: encode(getattr(value, name), archive) for name in names}
        return {"record": _record_name(value), "fields": trees}
    if getattr(value, "format", None) == "csr":
        return {"sparse": encode([(value.data, value.indices, value.indptr), value.shape], archive)}
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def decode(tree: Any, archive: ZipFile) -> Any:
    def value_of(node: Any) -> Any:
        match node:
            case list():
                return [value_of(entry) for entry in node]
            case {"tuple": entries}:
                return tuple(value_of(entries))
            case {"dict": pairs}:
                return dict(value_of(pairs))
            case {"values": name, "dtype": dtype, "shape": shape, "order": order}:
                content, size = archive.read(name), np.dtype(dtype).itemsize * prod(shape)
                writable = (
                    pa.decompress(content, size, "zstd") if name.endswith(".zst") else bytearray(content)
                )
                return np.frombuffer(writable, dtype).reshape(shape, order=order)
            case {"array": name}:  # of format 2
                with _PARSING, archive.open(name) as member:
                    return np.lib.format.read_array(member, allow_pickle=False)
            case {"frame": name}:
                return read_frame(name, archive) if name else pl.DataFrame()
            case {"sparse": arguments}:
                from scipy.sparse import csr_array

                return csr_array(*value_of(arguments))
            case {"enum": name, "value": value}:
                return _record_class(name)(value)
            case {"record": name, "fields": trees}:
                return _record_class(name)(**{key: value_of(entry) for key, entry in trees.items()})
        return node

    return value_of(tree)


def read_frame(name: str, archive: ZipFile) -> pl.DataFrame:
    """Format 2 stored Parquet, which takes ten times as long as Arrow for a small table."""
    return (pl.read_parquet if name.endswith(".parquet") else pl.read_ipc_stream)(archive.read(name))


def digest(value: Any) -> str:
    """A hash of what JSON can hold."""
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _record_name(value: Any) -> str:
    if (place := f"{type(value).__module__}:{type(value).__name__}") not in NAMES:
        raise TypeError(f"a {type(value).__name__} cannot be stored until records.py names it")
    return NAMES[place]


def _record_class(name: str) -> Any:
    if (place := RECORDS.get(name) or FORMAT_2_RECORDS.get(name)) is None:
        raise TypeError(f"{name} is no record that a step may store")
    return resolve_name(place)


def _put_array(array: np.ndarray, archive: ZipFile) -> dict[str, Any]:
    if array.dtype.hasobject:
        raise TypeError("an array of objects cannot be stored")
    order: Literal["C", "F"] = "F" if np.isfortran(array) else "C"
    content = array.ravel(order).view(np.uint8).data
    # Responses shrink tenfold; floats hardly shrink at all.
    is_packed = array.dtype.kind != "f" and array.nbytes > 1000
    if (name := sha256(content).hexdigest() + (".zst" if is_packed else ".bin")) not in archive.NameToInfo:
        archive.writestr(name, pa.compress(content, "zstd", asbytes=True) if is_packed else content)
    return {"values": name, "dtype": array.dtype.str, "shape": array.shape, "order": order}


def _put_frame(frame: pl.DataFrame, archive: ZipFile) -> str:
    # A file's bytes depend on how a frame lies in memory, so they cannot name it.
    content_hash = sha256(f"{frame.schema}\n".encode())
    is_nested = any(dtype.is_nested() for dtype in frame.dtypes)
    for rows in frame.iter_slices():
        content_hash.update((rows.write_ndjson() if is_nested else rows.write_csv()).encode())
    name = content_hash.hexdigest() + ".arrows"
    if name not in archive.NameToInfo:
        # The oldest layout has no shared buffers, which could hold the text of rows that were cut away.
        frame.write_ipc_stream(
            content := io.BytesIO(), compression="zstd", compat_level=pl.CompatLevel.oldest()
        )
        archive.writestr(name, content.getvalue())
    return name
