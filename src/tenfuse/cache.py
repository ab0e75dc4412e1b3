"""A disk cache of compiled code, shared by all of a user's processes.

It needs no locks: an entry is one file, which appears by renaming and carries a checksum. Whatever
goes wrong with the disk is a miss.
"""

import contextlib
import hashlib
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np
import platformdirs

MAX_BYTES = 2 << 30

_SUFFIX = ".tenfuse"
_CHECKSUM_BYTES = 4
_CARRIED: ContextVar[dict[str, bytes]] = ContextVar("carried")


def cached(key: str | bytes, make: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, which `make` supplies if they are not there.

    `key` must cover all that they depend on, but for the versions of tenfuse, LLVM and NumPy.
    """
    digest = hashlib.sha256(_fingerprint() + (key.encode() if isinstance(key, str) else key))
    path = directory() / f"{digest.hexdigest()}{_SUFFIX}"
    carried = _CARRIED.get({})
    data = carried.get(path.name) or _read(path)
    if data is None:
        data = make()
        with contextlib.suppress(OSError):
            _write(path, data)
    carried[path.name] = data
    return data


@contextlib.contextmanager
def carrying(entries: dict[str, bytes]) -> Iterator[None]:
    """Looks in `entries` first, and adds what is used, so that it can go to another machine."""
    token = _CARRIED.set(entries)
    try:
        yield
    finally:
        _CARRIED.reset(token)


def directory() -> Path:
    chosen = os.environ.get("TENFUSE_CACHE_DIR")
    return Path(os.path.expanduser(chosen)) if chosen else platformdirs.user_cache_path("tenfuse")


@cache
def _fingerprint() -> bytes:
    digest = hashlib.sha256(f"{llvmlite.__version__} {np.__version__}".encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


def _checksum(path: Path, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(path.name.encode())).to_bytes(_CHECKSUM_BYTES)


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            checksum, data = file.read(_CHECKSUM_BYTES), file.readall()
    except OSError:
        return None
    if checksum != _checksum(path, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The time of modification stands for that of last use.
    return data


def _write(path: Path, data: bytes) -> None:
    size = _CHECKSUM_BYTES + len(data)
    if size > MAX_BYTES:
        return
    # Entries are machine code that we will run, so they are for this user alone.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _shrink(path.parent, MAX_BYTES - size)
    # With the suffix of an entry, what a killed writer leaves behind is evicted in its turn.
    descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines([_checksum(path, data), data])
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _shrink(folder: Path, limit: int) -> None:
    """Removes the least recently used entries, until the rest take at most `limit` bytes."""
    entries = []
    for entry in os.scandir(folder):
        if entry.name.endswith(_SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # Another process may evict too.
                status = entry.stat()
                entries.append((status.st_mtime_ns, status.st_size, entry.path))
    total = 0
    for _, size, name in sorted(entries, reverse=True):
        total += size
        if total > limit:
            Path(name).unlink(missing_ok=True)
