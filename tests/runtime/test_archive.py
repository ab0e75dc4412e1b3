import contextlib
import dataclasses
import json

import ml_dtypes
import numpy as np
from support.native_programs import F64, accumulate, run_python

from tenfuse.errors import EngineError
from tenfuse.runtime import (
    CheckInfo,
    HostArray,
    HostCallInfo,
    KernelInfo,
    OutputSpec,
    SourceLocation,
    from_bytes,
    to_bytes,
)


def test_every_field_survives():
    source = SourceLocation("modèle.py", 3)
    program = dataclasses.replace(
        accumulate(),
        features=("avx2",),
        outputs=(OutputSpec("y", np.dtype(ml_dtypes.bfloat16), (None, 2), (["+", "n", 1], 2)),),
        constants=(np.array(True), np.ones((0, 2), ml_dtypes.bfloat16), np.eye(2, 3, 1, "c8").T),
        kernels=(KernelInfo("k", "cpu", ("add",), (source,), 10, 20),),
        checks=(CheckInfo("IndexError", "{}", "i", source), CheckInfo("ValueError", "")),
        host_calls=(HostCallInfo("f", (HostArray(F64, 1),), (), source),),
        shared_bytes=64,
        interruptible=1,
    )
    loaded = from_bytes(to_bytes(program))
    for before, after in zip(program.constants, loaded.constants, strict=True):
        np.testing.assert_array_equal(after, before, strict=True)
    assert vars(loaded) | {"constants": ()} == vars(program) | {"constants": ()}


def test_damaged_bytes_are_refused_or_harmless():
    data, random = to_bytes(accumulate()), np.random.default_rng(0)
    for position in [*random.integers(len(data), size=100), *range(len(data) - 300, len(data))]:
        changed = bytearray(data)
        changed[position] ^= int(random.integers(1, 256))
        for damaged in (bytes(changed), data[:position]):
            with contextlib.suppress(EngineError):
                assert to_bytes(from_bytes(damaged)) == data


def test_another_process_runs_a_stored_program(tmp_path):
    (tmp_path / "program").write_bytes(to_bytes(accumulate()))
    script = f"""
        import numpy as np
        from tenfuse.runtime import Engine, from_bytes
        engine = Engine(from_bytes(open({str(tmp_path / "program")!r}, "rb").read()))
        print(engine(np.ones(4), np.ones(4)).tolist())"""
    assert json.loads(run_python(script)) == [2, 4, 6, 8]
