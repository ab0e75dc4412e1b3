import torch

from tenfuse.examples import data_parallel


def test_two_ranks_learn_what_one_eager_process_does():
    expected, untrained = data_parallel.weights_of_one_process(), data_parallel.problem()[0]
    assert not torch.allclose(expected["2.weight"], untrained[2].weight, atol=0.01)
    first, second = data_parallel.weights_of_ranks()
    torch.testing.assert_close(first, expected)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
