"""Params in one npz file, without pickle. docs/saving.md specifies the format."""

import io
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlin._core.errors import InputError
from jaxlin._core.names import Named

_VERSION = 2
_HEADER = "jaxlin"


def save(path: str | os.PathLike[str], params: Mapping[str, Any], *, metadata: object = None) -> None:
    """Write flat, nested or swept params, of any shapes, bit for bit, with all that they remember.

    The file is written beside `path` and then moved over it, so a failed save leaves the old one whole.
    `metadata` is anything that JSON holds, such as the names of the classes.
    """
    if not isinstance(params, Mapping):
        raise InputError("params must be a dict of arrays. fit returns (params, info): pass the first.")
    arrays: dict[str, Any] = {}
    named: list[dict[str, Any]] = []
    tree = _flatten(params, (), arrays, named)
    header = {"version": _VERSION, "params": tree, "named": named, "metadata": metadata}
    try:
        text = json.dumps(header, default=_to_json)
    except (TypeError, ValueError) as error:
        raise InputError(f"metadata must be what JSON can hold: {error}") from error
    arrays[_HEADER] = np.frombuffer(text.encode(), np.uint8)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: there is no folder {target.parent}.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The params that `save` wrote, in their own shapes and types.

    They are JAX arrays, except that 64-bit types stay in NumPy while x64 is off. Eager calls take those as they are.
    A damaged, foreign or newer file raises `InputError`.
    """
    params, _ = _read(path, with_params=True)
    return jax.tree.map(lambda a: jax.device_put(a) if jax.dtypes.canonicalize_dtype(a.dtype) == a.dtype else a, params)


def load_metadata(path: str | os.PathLike[str]) -> Any:
    """The metadata that `save` wrote, or None."""
    return _read(path, with_params=False)[1]


def _flatten(node: object, keys: tuple[str, ...], arrays: dict[str, Any], named: list[dict[str, Any]]) -> dict | str:
    """The tree of dicts, with each array moved into `arrays` and replaced by its name there."""
    where = "params" + "".join(f"[{key!r}]" for key in keys)
    if isinstance(node, Named):
        named.append({"keys": keys, "columns": node.columns, "notes": _plain(node.notes)})
    if isinstance(node, Mapping):
        if not all(isinstance(key, str) for key in node):
            raise InputError(f"The keys of {where} must be text.")
        return {key: _flatten(value, (*keys, key), arrays, named) for key, value in node.items()}
    if isinstance(node, jax.core.Tracer):
        raise InputError("params are traced. Save them outside jit and vmap.")
    if not isinstance(node, jax.Array | np.ndarray | np.generic) or getattr(node.dtype, "kind", "V") not in "biuf":
        raise InputError(f"{where} must be a dict, or an array of one of NumPy's real types, but is {node!r}.")
    name = f"array{len(arrays)}"
    arrays[name] = np.asarray(node)
    return name


def _plain(notes: object) -> object:
    """Notes as JSON. An object that only code can hold, such as a function, is left out and comes back as `...`."""
    if isinstance(notes, tuple):
        return [_plain(note) for note in notes]
    return notes if isinstance(notes, str | int | float | None) else {}


def _frozen(notes: object) -> Any:
    if isinstance(notes, list):
        return tuple(map(_frozen, notes))
    return ... if isinstance(notes, dict) else notes


def _to_json(value: object) -> object:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{value!r} is not.")
    return value.tolist()


def _read(path: str | os.PathLike[str], with_params: bool) -> tuple[Any, Any]:
    """The params and the metadata."""
    content = io.BytesIO(Path(path).read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:
            header = json.loads(_member(archive, _HEADER).tobytes())
            if header["version"] <= _VERSION:
                named = {tuple(entry["keys"]): entry for entry in header.get("named", ())}
                return _unflatten(header["params"], (), archive, named) if with_params else None, header["metadata"]
    except MemoryError:
        raise
    except Exception as error:  # Damage can send the reader to any of zipfile's decoders, each with its own errors.
        raise InputError(f"{path} is truncated, damaged, or not from jaxlin.save: {error}") from error
    raise InputError(f"{path} has the newer format version {header['version']}. Upgrade jaxlin to open it.")


def _unflatten(node: dict | str, keys: tuple[str, ...], archive: zipfile.ZipFile, named: Mapping[tuple, dict]) -> Any:
    if isinstance(node, str):
        return _member(archive, node)
    entries = {key: _unflatten(value, (*keys, key), archive, named) for key, value in node.items()}
    return Named(entries, _frozen(named[keys]["columns"]), _frozen(named[keys]["notes"])) if keys in named else entries


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """One array. It is read whole before it is parsed, since only that verifies its checksum."""
    return np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
