"""Generates text from one engine, which keeps a key-value cache that grows with each token.

Run it with `python -m tenfuse.examples.generate "Once upon a time"`. It needs `transformers`.
"""

import inspect
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import torch
import typer

import tenfuse


def build_step(model: Any) -> tenfuse.Engine:
    """An engine from new tokens to the likeliest next one. It keeps the cache of those before."""
    from transformers import DynamicCache

    is_renamed = "cache" in inspect.signature(model.forward).parameters
    cache = {"cache" if is_renamed else "past_key_values": DynamicCache(config=model.config)}

    def step(tokens: torch.Tensor) -> Any:
        return model(tokens, logits_to_keep=1, **cache).logits[0, -1].argmax()

    return tenfuse.build(step, tenfuse.fake((1, tenfuse.Dim("new")), torch.int64))


def generate(
    step: tenfuse.Engine, prompt: Sequence[int], count: int, stops: Collection[int] = ()
) -> Iterator[int]:
    """The likeliest next token, `count` times or until one of `stops`."""
    step.reset()
    tokens = prompt
    for _ in range(count):
        tokens = [int(step(np.array([tokens])))]
        yield tokens[0]
        if tokens[0] in stops:
            return


def main(
    prompt: Annotated[str, typer.Argument()] = "In a small village by the sea, there lived",
    tokens: Annotated[int, typer.Option(min=1, help="How many to generate.")] = 64,
    model: Annotated[str, typer.Option(help="A name or a folder.")] = "distilbert/distilgpt2",
) -> None:
    """Continues PROMPT greedily, and compares the tokens and the time with transformers'."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    network: Any = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    given = tokenizer(prompt, return_tensors="pt")
    ids, limit = given.input_ids[0].tolist(), network.config.max_position_embeddings
    if not 0 < len(ids) <= limit - tokens:
        raise typer.BadParameter(f"it has {len(ids)} tokens, and {model} takes {limit} in all")
    step = build_step(network)
    stops = np.ravel(network.generation_config.eos_token_id).tolist()
    settings = {"do_sample": False, "max_new_tokens": tokens, "pad_token_id": stops[0]}
    contenders: dict[str, Callable[[], list[int]]] = {
        "tenfuse": lambda: list(generate(step, ids, tokens, stops)),
        "transformers": lambda: network.generate(**given, **settings)[0, len(ids) :].tolist(),
    }
    made = {name: run() for name, run in contenders.items()}
    print(tokenizer.decode(ids + made["tenfuse"]))
    if made["tenfuse"] != made["transformers"]:
        raise SystemExit(f"transformers differs: {tokenizer.decode(made['transformers'])}")
    print(f"\nAll {len(made['tenfuse'])} tokens are the same as transformers'.")
    for name, run in contenders.items():
        start = time.perf_counter()
        print(f"{name:<14}{len(run()) / (time.perf_counter() - start):6.1f} tokens a second")


if __name__ == "__main__":
    typer.run(main)
