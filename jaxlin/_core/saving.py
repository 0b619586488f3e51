"""Params in one npz file, without pickle. docs/saving.md specifies the format."""

import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlin._core.errors import InputError

_VERSION = 1
_HEADER = "jaxlin"


def save(path: str | os.PathLike[str], params: Mapping[str, Any], *, metadata: Any = None) -> None:
    """Write flat, nested or swept params, of any shapes, bit for bit.

    The file is written beside `path` and then moved over it, so a failed save leaves the old one whole.
    `metadata` is anything that JSON holds, such as column names and classes.
    """
    if not isinstance(params, Mapping):
        raise InputError("params must be a dict of arrays. fit returns (params, info): pass the first.")
    arrays: dict[str, Any] = {}
    header = {"version": _VERSION, "params": _flatten(params, arrays, "params"), "metadata": metadata}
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
    """The params that `save` wrote, as JAX arrays in their own shapes and types.

    A damaged, foreign or newer file raises `InputError`, and so does float64 while x64 is off.
    """
    tree = _read(path, with_arrays=True)["params"]
    for array in jax.tree.leaves(tree):
        if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
            raise InputError(
                f"{path} holds {array.dtype}, which JAX would narrow. "
                'Turn on x64 first: jax.config.update("jax_enable_x64", True).'
            )
    return jax.device_put(tree)


def load_metadata(path: str | os.PathLike[str]) -> Any:
    """The metadata that `save` wrote, or None."""
    return _read(path, with_arrays=False).get("metadata")


def _flatten(node: Any, arrays: dict[str, Any], where: str) -> Any:
    """The tree of dicts, with each array moved into `arrays` and replaced by its name there."""
    if isinstance(node, Mapping):
        if not all(isinstance(key, str) for key in node):
            raise InputError(f"The keys of {where} must be text.")
        return {key: _flatten(value, arrays, f"{where}[{key!r}]") for key, value in node.items()}
    if isinstance(node, jax.core.Tracer):
        raise InputError("params are traced. Save them outside jit and vmap.")
    if not isinstance(node, jax.Array | np.ndarray | np.generic) or getattr(node.dtype, "kind", "V") not in "biuf":
        raise InputError(f"{where} must be a dict, or an array of one of NumPy's real types, but is {node!r}.")
    name = f"array{len(arrays)}"
    arrays[name] = np.asarray(node)
    return name


def _to_json(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{value!r} is not.")
    return value.tolist()


def _read(path: str | os.PathLike[str], with_arrays: bool) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive[_HEADER].tobytes())
                newer = header["version"] > _VERSION
                if with_arrays and not newer:
                    header["params"] = jax.tree.map(archive.__getitem__, header["params"])
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            RuntimeError,
        ) as error:
            raise InputError(f"{path} is truncated, damaged, or not from jaxlin.save: {error}") from error
    if newer:
        raise InputError(f"{path} has the newer format version {header['version']}. Upgrade jaxlin to open it.")
    return header
