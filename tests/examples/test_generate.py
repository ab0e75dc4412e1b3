import pytest
import torch
from support import architectures

from tenfuse.examples.generate import build_step, generate


@pytest.mark.parametrize("architecture", [architectures.gpt2, architectures.llama])
def test_one_engine_gives_the_greedy_tokens_of_transformers(architecture):
    torch.manual_seed(0)
    model = architectures.lively(architecture()[0])
    step = build_step(model)
    settings = {"do_sample": False, "max_new_tokens": 24, "eos_token_id": None, "use_cache": True}
    for length in (1, 40):
        prompt = architectures.tokens(1, length)
        expected = model.generate(prompt, **settings)[0, length:].tolist()
        assert list(generate(step, prompt[0].tolist(), 24)) == expected
    stop = expected[5]
    assert (
        list(generate(step, prompt[0].tolist(), 24, [stop])) == expected[: expected.index(stop) + 1]
    )
