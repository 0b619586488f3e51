"""Compiled programs on disk, so that each is compiled once for a machine rather than once for a run.

An entry is one file, named by a hash of everything that can change its program, and moved into place whole. There is
no index to damage or to lock, so whatever goes wrong costs at most a compilation.
"""

import contextlib
import copyreg
import functools
import hashlib
import os
import pickle
import platform
import sys
import types
import uuid
from pathlib import Path

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

VARIABLE = "JAXLIN_CACHE_DIR"  #: It moves the folder, or with the value "off" turns the store off.
MOST_BYTES = 512 << 20

_SUFFIX = ".program"
_DIGEST = hashlib.sha256().digest_size


def entry(description: object, device: jax.Device) -> Path | None:
    """The file for a program, or None if the store is off or `description` holds code that is not ours."""
    chosen, text = os.environ.get(VARIABLE), _stable_text(description)
    if text is None or chosen == "off":
        return None
    settings = sorted((name, str(value)) for name, value in jax.config.values.items())
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    hardware = device.id, device.device_kind, device.client.platform_version
    key = repr((text, _installation(), hardware, settings, flags))
    folder = Path(chosen or platformdirs.user_cache_dir("jaxlin", appauthor=False)).expanduser() / "programs"
    return folder / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def _default_layout() -> object:
    return getattr(jax.core.ShapedArray((), "float32"), "layout", None)


# JAX 0.12 compares this singleton by identity. A loaded program's results would hold a copy, and `grad` refuse them.
if _default_layout() is not None:
    copyreg.pickle(type(_default_layout()), lambda _: (_default_layout, ()))


def load(path: Path, device: jax.Device) -> jax.stages.Compiled | None:
    """The program in an entry, or None if it is missing, damaged, or open to other users."""
    try:
        if not _is_private(path.parent):
            return None
        content = path.read_bytes()
        if content[:_DIGEST] != _checksum(path, content[_DIGEST:]):
            return None
        executable, inputs, outputs = pickle.loads(content[_DIGEST:])
        if jax.__version_info__ < (0, 12, 2) and b"lapack_" in executable:
            _initialise_lapack()
        program = serialize_executable.deserialize_and_load(executable, inputs, outputs, device.client, [device])
    except (OSError, jax.errors.JaxRuntimeError):
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return program


def save(path: Path, program: jax.stages.Compiled) -> None:
    """Write an entry if that is possible, and drop the least recently used ones beyond the size limit."""
    draft = path.with_name(uuid.uuid4().hex + _SUFFIX)
    with contextlib.suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(path.parent):
            return
        body = pickle.dumps(serialize_executable.serialize(program))
        try:
            draft.write_bytes(_checksum(path, body) + body)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        files = [(file.stat().st_mtime, file.stat().st_size, file) for file in path.parent.glob("*" + _SUFFIX)]
        total = 0
        for _, size, file in sorted(files, reverse=True):
            total += size
            if total > MOST_BYTES:
                file.unlink(missing_ok=True)


def _stable_text(value: object) -> str | None:
    """Text that identifies `value` in every process. Only our own source is hashed, so other code has none."""
    if isinstance(value, tuple):
        parts = [_stable_text(part) for part in value]
        return None if None in parts else f"{type(value).__name__}{parts}"
    if isinstance(value, types.FunctionType | type):
        is_ours = value.__module__.startswith("jaxlin.") and "<" not in value.__qualname__
        return f"{value.__module__}.{value.__qualname__}" if is_ours else None
    return repr(value) if isinstance(value, str | int | float | np.dtype | None) else None


@functools.cache
def _installation() -> tuple[object, ...]:
    """Our source, the versions of what compiles it, and the processor's instruction set."""
    source = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(file.read_bytes())
    instructions = sorted(np._core._multiarray_umath.__cpu_features__.items())  # type: ignore[attr-defined]
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__
    return source.hexdigest(), versions, sys.platform, platform.machine(), instructions


def _is_private(folder: Path) -> bool:
    """An entry is code, so nobody else may have been able to write it."""
    found = folder.stat()
    return os.name != "posix" or (found.st_uid == os.getuid() and not found.st_mode & 0o077)


def _checksum(path: Path, body: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + body).digest()


@functools.cache
def _initialise_lapack() -> None:
    """JAX 0.10 binds LAPACK when it first lowers a call to it. A loaded program that calls it sooner would crash."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
