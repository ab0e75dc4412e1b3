import pytest
from support.fakes import check_sample, eagerly, run
from support.samples import FAILURES, SAMPLES


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_agrees_with_numpy(sample):
    check_sample(sample)


@pytest.mark.parametrize("sample", FAILURES, ids=lambda sample: sample.name)
def test_raises_what_numpy_raises(sample):
    with pytest.raises(Exception) as expected:
        eagerly(sample.function, *sample.arguments())
    with pytest.raises(expected.type) as raised:
        run(sample.function, *sample.arguments())
    assert str(raised.value) == str(expected.value)
