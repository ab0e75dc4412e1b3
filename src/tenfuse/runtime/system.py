"""All that the runtime's Python side needs from the operating system."""

import contextlib
import io
import math
import mmap
import os
import platform
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from tenfuse.errors import EngineError
from tenfuse.runtime.program import Array

HUGE_PAGE = 2 << 20

_LEAST_MAPPED = 1 << 20
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


def require_support() -> None:
    if sys.platform != "linux" or platform.machine() not in _ELF_MACHINES:
        raise EngineError(
            "tenfuse runs on Linux, on x86-64 or aarch64; "
            f"this is {platform.system()} on {platform.machine()}"
        )


def is_native_object(code: bytes) -> bool:
    """Whether `code` is an object file for this system and architecture."""
    machine = int.from_bytes(code[18:20], "little")
    return code.startswith(b"\x7fELF") and machine == _ELF_MACHINES[platform.machine()]


def allocate_pages(size: int) -> Array:
    """Page-aligned bytes, which go back to the system with the last reference to them."""
    huge = size >= HUGE_PAGE
    # Linux aligns a mapping to huge pages only if its length is a multiple of them.
    length = size + -size % HUGE_PAGE if huge else max(size, 1)
    try:
        pages = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {size:,} bytes of memory") from error
    if huge:
        with contextlib.suppress(OSError):  # The kernel may be built without huge pages.
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)[:size]


def mapping_of(block: Array) -> mmap.mmap:
    """The mapping behind what `allocate_pages` gave."""
    owner: Any = block
    while isinstance(owner, np.ndarray):
        owner = owner.base
    pages: mmap.mmap = owner.obj
    return pages


def extend_mapping(pages: mmap.mmap, size: int) -> bool:
    """Tries to give a mapping at least `size` bytes. It keeps its contents, but may move."""
    try:
        pages.resize(size + -size % HUGE_PAGE)
    except (OSError, OverflowError, BufferError, SystemError):
        return False  # There is no room, an array still views it, or the system has no `mremap`.
    return True


def contents_of(path: str | os.PathLike[str], mapped: bool = False) -> memoryview:
    """A file's bytes, page-aligned. A small file is copied even if it may be `mapped`."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if mapped and size >= _LEAST_MAPPED:
            return memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        if not size:  # A pipe reports no size.
            return aligned_copy(file.read())
        pages = allocate_pages(size).data
        return pages[: file.readinto(pages)].toreadonly()


def aligned_copy(data: bytes) -> memoryview:
    pages = allocate_pages(len(data)).data
    pages[:] = data
    return pages.toreadonly()


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once it is whole and on the disk."""
    if os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe must stay one.
        with open(path, "wb") as stream, io.BytesIO() as buffer:
            yield buffer
            stream.write(buffer.getvalue())
        return
    final = Path(os.path.realpath(path))
    draft = final.with_name(f".tenfuse-{secrets.token_hex(8)}.draft")
    try:
        with open(draft, "xb") as file:
            if final.exists():
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, final)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def after_fork(callback: Callable[[], object]) -> None:
    os.register_at_fork(after_in_child=callback)


def processor_name() -> str:
    named = (line for line in _read(Path("/proc/cpuinfo")).splitlines() if "model name" in line)
    return next(named, f":{platform.machine()}").partition(":")[2].strip()


def usable_cores() -> int:
    require_support()
    return math.ceil(min(len(os.sched_getaffinity(0)), cpu_quota(Path("/"))))


def cpu_quota(root: Path) -> float:
    """How many cores' worth of time the process's control groups allow it; infinite if no limit."""
    quotas = [math.inf]
    for membership in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = membership.split(":", 2)
        if not controllers:  # Version 2 has one hierarchy for all controllers.
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            match " ".join(_read(mount / level / file) for file in files).split():
                case [quota, period] if quota.isdigit():
                    quotas.append(int(quota) / int(period))
    return min(quotas)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
