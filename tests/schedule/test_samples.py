import pytest
from support.fakes import check_sample
from support.samples import SAMPLES

from tenfuse.driver.compiler import compile_graph


def natively(graph, arrays):
    strides = [tuple(step // array.itemsize for step in array.strides) for array in arrays]
    return compile_graph(graph, strides).run(*arrays)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_native_code_agrees_with_numpy(sample):
    check_sample(sample, natively)
