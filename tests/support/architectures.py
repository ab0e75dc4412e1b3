"""Small versions of real architectures, with random weights, as their own packages define them.

Each function returns a model and its keyword arguments. Given sizes, they make other arguments.
"""

import torch
import transformers as hf
from torch import nn

ENCODER = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}


def lively(model):
    """Initial weights leave norms, gains and biases at 0 or 1, where they would hide errors."""
    for name, tensor in model.state_dict().items():
        if "running_var" in name or (tensor.ndim == 1 and name.endswith("weight")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_(0, tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.3)
    return model.eval().requires_grad_(False)


def tokens(batch=2, length=9):
    return torch.randint(3, 50, (batch, length))


def padded(batch=2, length=9):
    mask = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
    return {"input_ids": tokens(batch, length), "attention_mask": mask.long()}


def image(side=16):
    return {"pixel_values": torch.randn(2, 3, side, side)}


def demucs():
    from demucs.htdemucs import HTDemucs

    stems = ["drums", "bass", "other", "vocals", "guitar", "piano"]
    sizes = {"channels": 8, "depth": 2, "nfft": 64, "t_layers": 2, "t_heads": 2, "dconv_depth": 1}
    return HTDemucs(stems, samplerate=250, segment=1, **sizes), {"mix": torch.randn(1, 2, 250)}


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    return hf.ResNetForImageClassification(config), image(32)


def bert():
    return hf.BertModel(hf.BertConfig(vocab_size=50, **ENCODER)), padded()


def gpt2():
    sizes = {"vocab_size": 50, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64}
    config = hf.GPT2Config(**sizes, use_cache=False, bos_token_id=0, eos_token_id=0)
    return hf.GPT2LMHeadModel(config), {"input_ids": tokens()}


def whisper():
    half = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in half.items()}
    sizes |= {"vocab_size": 50, "d_model": 16, "num_mel_bins": 8, "max_source_positions": 15}
    config = hf.WhisperConfig(**sizes, pad_token_id=0, use_cache=False)
    inputs = {"input_features": torch.randn(2, 8, 30), "decoder_input_ids": tokens()}
    return hf.WhisperForConditionalGeneration(config), inputs


def vit():
    return hf.ViTModel(hf.ViTConfig(image_size=16, patch_size=4, **ENCODER)), image()


def convnext():
    """Its convolutions are depthwise."""
    config = hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])
    return hf.ConvNextForImageClassification(config), image(32)


def llama():
    """It has rotary embeddings, and heads that share their keys."""
    sizes = ENCODER | {"num_attention_heads": 4, "num_key_value_heads": 2}
    return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=50, use_cache=False, **sizes)), padded()


def t5():
    sizes = {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1}
    config = hf.T5Config(**sizes, num_heads=2, use_cache=False)
    return hf.T5ForConditionalGeneration(config), padded() | {"decoder_input_ids": tokens(2, 5)}


def swin():
    sizes = {"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4}
    return hf.SwinModel(hf.SwinConfig(image_size=16, patch_size=2, **sizes)), image()


def lstm():
    return nn.LSTM(6, 8, 2, batch_first=True, bidirectional=True), {"input": torch.randn(2, 5, 6)}
