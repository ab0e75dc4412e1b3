"""`nn.TransformerEncoder` in inference, which leaves out the padded positions.

It packs a batch into a nested tensor if each sequence's padding comes last, and then pads the
result with zeros. Here that is written with masks, so that the lengths may vary from call to call.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.backends import mha


@contextmanager
def without_nested_tensors() -> Iterator[None]:
    """Replaces PyTorch's fast paths, which read the mask and have no fake rules.

    Enter it in the caller's grad mode, since PyTorch packs nothing while it tracks gradients.
    """
    forward, thread = nn.TransformerEncoder.forward, threading.get_ident()
    was_enabled, had_gradients = mha.get_fastpath_enabled(), torch.is_grad_enabled()

    def masked(*args: Any, **keywords: Any) -> Any:
        bound = inspect.signature(forward).bind(*args, **keywords)
        bound.apply_defaults()
        encoder, x, mask, padding, *_ = bound.arguments.values()
        is_fast = was_enabled and mask is None and padding is not None and _packs(encoder, x)
        is_tracked = had_gradients and any(w.requires_grad for w in encoder.layers[0].parameters())
        if is_tracked or not (is_fast and threading.get_ident() == thread):
            return forward(*args, **keywords)
        if padding.dtype == torch.bool:
            padding = _additive(padding, x)
        is_padded = padding != 0
        lengths = is_padded.logical_not().sum(1, keepdim=True)
        skipped = torch.arange(x.shape[1], device=x.device) >= lengths
        if getattr(encoder, "mask_check", True):
            skipped = skipped & (skipped == is_padded).all()
        padding = torch.where(skipped.any(), _additive(skipped, x), padding)
        for layer in encoder.layers:
            x = layer(x, src_key_padding_mask=padding)
        x = x.masked_fill(skipped[..., None], 0)
        return x if encoder.norm is None else encoder.norm(x)

    mha.set_fastpath_enabled(False)
    nn.TransformerEncoder.forward = masked  # type: ignore[method-assign]
    try:
        yield
    finally:
        nn.TransformerEncoder.forward = forward  # type: ignore[method-assign]
        mha.set_fastpath_enabled(was_enabled)


def _additive(mask: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(mask, dtype=x.dtype).masked_fill(mask, -torch.inf)


def _packs(encoder: nn.TransformerEncoder, x: torch.Tensor) -> bool:
    is_able = getattr(encoder, "use_nested_tensor", False) and not encoder.layers[0].training
    return is_able and x.ndim == 3 and not torch.is_autocast_enabled()
