"""Arrays that are already on the GPU: PyTorch's, CuPy's and any DLPack producer's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.gpu_checks import engine_for, needs_gpu
from support.torch_checks import assert_like_eager

import tenfuse
from tenfuse.errors import EngineError
from tenfuse.runtime import OverlapError
from tenfuse.runtime.cuda.pinning import is_pinned, pinned

pytestmark = [needs_gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]

N = 1 << 20


def axpy(y, a, x):
    y += a * x
    return y.sum(), y - y.max()


@pytest.fixture
def engine():
    return engine_for(axpy, np.zeros(N), 1.0, np.zeros(N))


def ones(count=N):
    return torch.ones(count, dtype=torch.float64, device="cuda")


def test_tensors_are_written_in_place_and_results_stay_on_the_gpu(engine):
    y, x = ones(), ones()
    for trip in range(1, 5):
        total, rest = engine(y, 2.0, x)
        assert total.is_cuda and total.item() == N * (1 + 2 * trip) and not rest.any()
    assert (y == 9).all()


def test_a_run_is_ordered_on_the_current_stream(engine):
    y, x, totals = ones(), ones(), []
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(4):
            torch.cuda._sleep(20_000_000)
            x += 1
            totals.append(engine.run(y, np.array(1.0), x)[0] / N)
        assert [total.item() for total in totals] == [3, 6, 10, 15]


def test_threads_with_streams_of_their_own(engine):
    def work(scale):
        with torch.cuda.stream(torch.cuda.Stream()):
            y, x = ones(), ones()
            return torch.stack([engine(y, float(scale), x)[0] for _ in range(30)]).tolist()

    with ThreadPoolExecutor(6) as pool:
        for scale, totals in enumerate(pool.map(work, range(12))):
            assert totals == [N * (1 + scale * trip) for trip in range(1, 31)]


def test_recording_a_graph_disturbs_no_other_thread():
    def chain(x):
        for _ in range(8):
            x = x - x.max()
        return x

    engine, kept = engine_for(chain, np.zeros(N)), [ones() for _ in range(40)]
    with ThreadPoolExecutor(1) as pool:
        runs = pool.submit(lambda: [engine(x).any().item() for x in kept for _ in range(3)])
        while not runs.done():
            torch.cuda.synchronize()
    assert not any(runs.result())


def test_a_misaligned_view(engine):
    whole = ones(N + 2)
    assert engine(whole[1:-1], 1.0, ones(N + 1)[1:])[0].item() == 2 * N
    assert whole[[0, 1, -2, -1]].tolist() == [1, 2, 2, 1]


def test_cupy(engine):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.ones(N)
        total, _ = engine(y, 2.0, cupy.ones(N))
        assert isinstance(total, cupy.ndarray) and float(total) == float(y.sum()) == 3 * N


def test_any_dlpack_producer(engine):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    y = ones()
    total, _ = engine(Foreign(y), 2.0, Foreign(ones()))
    assert isinstance(total, np.ndarray) and total == y.sum().item() == 3 * N


def test_results_with_run_time_sizes():
    x = torch.arange(12.0, device="cuda").reshape(3, 4)
    result = engine_for(lambda x: x[:, x[0] > 1], x.cpu().numpy())(x)
    assert result.is_contiguous() and torch.equal(result, x[:, 2:])


def test_arguments_with_run_time_sizes():
    sized = tenfuse.fake((tenfuse.Dim("rows", max=50), tenfuse.Dim("columns", max=70)), float)
    engine = tenfuse.build(lambda x: x - x.max(0), sized)
    for shape in [(70, 50), (3, 9), (1, 1)] * 2:
        x = torch.randn(shape, dtype=torch.float64, device="cuda", requires_grad=True).T
        assert torch.equal(engine(x), x - x.amax(0))
    clear, x = tenfuse.build(lambda x: x.fill(0), sized), ones(12).reshape(3, 4)
    with pytest.raises(ValueError, match=r"must have strides \(3, 1\)"):
        clear(x.T)
    clear(x)
    assert not x.any()


def test_wrong_arguments_are_named(engine):
    with pytest.raises(ValueError, match=r"'input2' must be float64 .* but is float32"):
        engine(ones(), 1.0, ones().float())
    with pytest.raises(ValueError, match=r"'input0' must have strides \(1,\)"):
        engine(ones(2 * N)[::2], 1.0, ones())
    with pytest.raises(ValueError, match="same GPU"):
        engine.run(ones(), np.array(1.0), ones().cpu())
    with pytest.raises(OverlapError):
        engine(y := ones(), 1.0, y)


def test_an_engine_for_another_gpu_is_refused():
    other = "sm_80" if torch.cuda.get_device_capability() >= (9, 0) else "sm_90"
    with pytest.raises(EngineError, match=f"built for {other}, but the GPU is sm_"):
        engine_for(lambda x: x + 1, np.ones(3), target=other)(np.ones(3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_torch_compile_follows_its_tensors(dtype):
    def layer(x, weight, scale):
        x[1:] += 1
        return torch.relu(x @ weight.T) * scale, torch.arange(5, device=x.device)

    def make_args():
        x, weight = (torch.randint(-3, 4, (n, 96), device="cuda").to(dtype) for n in (200, 72))
        return x, weight, torch.tensor(2.0)

    assert_like_eager(layer, make_args)


def test_torch_compile_with_overlapping_views():
    def shift(a, b):
        a += b.clone()

    def make_args():
        whole = torch.arange(5000.0, device="cuda")
        return whole[3:], whole[1:-2]

    assert_like_eager(shift, make_args)


def test_pinned_arguments_give_pinned_results_that_stay_the_callers(engine):
    y, x = pinned(np.arange(float(N))), pinned(np.ones(N))
    kept = [engine(y, float(k), x * np.arange(N))[1][:2] for k in range(5)]
    assert all(map(is_pinned, kept)) and not is_pinned(engine(np.ones(N), 1.0, np.ones(N))[1])
    assert [second - first for first, second in kept] == [1, 2, 4, 7, 11]
    kept.clear()
    addresses = {engine(y, 0.0, x)[1].ctypes.data for _ in range(5)}
    assert len(addresses) == 1
