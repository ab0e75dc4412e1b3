"""How many threads compiled code runs on."""

import ctypes
import operator
import os

from tenfuse.runtime import system

MAX_THREADS = 1024

count = ctypes.c_int64()  # Each run reads it. It is 0 until it is first set or asked for.


def set_num_threads(n: int) -> None:
    """Sets the number of threads, the caller's included, for runs that start from now on."""
    if not 1 <= operator.index(n) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {n}")
    count.value = operator.index(n)


def get_num_threads() -> int:
    """What `set_num_threads` set, else TENFUSE_NUM_THREADS, else the cores that we may use."""
    if not count.value:
        count.value = _default()
    return count.value


def _default() -> int:
    setting = os.environ.get("TENFUSE_NUM_THREADS", "").strip()
    if not setting:
        # Dask, torchrun and batch systems give each worker its share of the cores in this way.
        share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        limit = int(share) if share.isdecimal() else 0
        return min(system.usable_cores(), limit or MAX_THREADS, MAX_THREADS)
    if not (setting.isdecimal() and 1 <= int(setting) <= MAX_THREADS):
        raise ValueError(f"TENFUSE_NUM_THREADS must be from 1 to {MAX_THREADS}, not {setting!r}")
    return int(setting)
