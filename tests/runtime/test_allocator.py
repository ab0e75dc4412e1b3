import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name
from support.native_programs import fixed_output, program, run_python

from tenfuse.backends.cpu.support.allocator import KEPT_BLOCKS, KEPT_BYTES
from tenfuse.runtime import Engine

SIZE = 5000


def allocating(size):
    """Returns an array that it has not written, so a recycled one shows what it last held."""
    return Engine(program("ret i32 0", outputs=(fixed_output((size,)),)))


@pytest.fixture(scope="module")
def engine():
    return allocating(SIZE)


def test_a_large_output_is_an_ordinary_aligned_array(engine):
    result = engine()
    assert result.flags.owndata and result.base is None and result.ctypes.data % 64 == 0
    result[:] = 1
    result.resize(100 * SIZE, refcheck=False)
    assert result.sum() == SIZE
    assert get_handler_name(np.empty(SIZE)) == "default_allocator"


def test_memory_is_recycled_only_once_its_last_view_is_gone(engine):
    view = engine()[:10]
    view[:] = 7
    other = engine()
    assert not np.shares_memory(view, other)
    del view
    assert (engine()[:10] == 7).all()


def test_live_outputs_never_share_memory(engine):
    for _ in range(2):
        results = [engine() for _ in range(2 * KEPT_BLOCKS)]
        for n, result in enumerate(results):
            result[:] = n
        assert all((result == n).all() for n, result in enumerate(results))
        del results


def test_the_memory_kept_is_bounded_and_outputs_may_outlive_the_interpreter():
    script = f"""
        import resource
        from support.native_programs import fixed_output, program
        from tenfuse.runtime import Engine

        def mapped():
            return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()

        engine = Engine(program("ret i32 0", outputs=(fixed_output(({KEPT_BYTES // 128},)),)))
        survivor = engine()
        before = mapped()
        results = [engine() for _ in range(32)]
        del results
        print(mapped() - before)"""
    assert int(run_python(script)) == pytest.approx(KEPT_BYTES, rel=0.1)


def test_results_of_varying_sizes_share_their_blocks():
    script = """
        import resource
        from support.native_programs import fixed_output, program
        from tenfuse.runtime import Engine

        def mapped():
            return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()

        sizes = [n << 18 for n in (24, 28, 21, 32, 26, 30, 23, 25, 27, 29, 22, 31)]
        engines = [Engine(program("ret i32 0", outputs=(fixed_output((n,)),))) for n in sizes]
        Engine(program("ret i32 0"))()
        before = mapped()
        largest = max(engine().nbytes for engine in engines)
        print((mapped() - before) / largest)"""
    assert 1 <= float(run_python(script)) < 1.5
