"""The networks, as their packages define them: float32, a batch of one, one tensor out."""

import os
from fractions import Fraction

import torch
from torch import nn

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")


class FirstOutput(nn.Module):
    """Gives a `transformers` model the flat signature that ONNX needs."""

    def __init__(self, model, *names, **settings):
        super().__init__()
        self.model, self.names, self.settings = model, names, settings
        self.eval()

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors)), **self.settings)[0]


def pretrained(kind, name):
    import transformers

    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def untrained(kind, name):
    """The same architecture with random weights, which needs no download."""
    import transformers

    config = {
        "microsoft/resnet-50": transformers.ResNetConfig(num_labels=1000),
        "sentence-transformers/all-MiniLM-L6-v2": transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, intermediate_size=1536
        ),
        "distilbert/distilgpt2": transformers.GPT2Config(n_layer=6),
    }[name]
    model = getattr(transformers, kind).from_config(config)
    # Biases and norms start as zeros and ones, which a compiler could drop.
    for vector in model.state_dict().values():
        if vector.ndim == 1 and vector.is_floating_point():
            vector.uniform_(0.5, 1.5)
    return model


def image():
    return torch.randn(1, 3, 224, 224)


def tokens(length):
    return torch.randint(1000, 30000, (1, length))


def demucs():
    """The six-stem Hybrid Transformer Demucs, with random weights, on 7.8 seconds of stereo."""
    from demucs.htdemucs import HTDemucs

    stems = ["drums", "bass", "other", "vocals", "guitar", "piano"]
    model = HTDemucs(stems, segment=Fraction(39, 5), dconv_mode=3, bottom_channels=0).eval()
    # The gains of the residual branches start so small that they would hide errors there.
    for module in model.modules():
        if type(module).__name__ == "LayerScale":
            nn.init.uniform_(module.scale, 0.2, 0.6)
    return model, [0.1 * torch.randn(1, 2, 343_980)]


def resnet50(load=pretrained):
    model = load("AutoModelForImageClassification", "microsoft/resnet-50")
    return FirstOutput(model, "pixel_values"), [image()]


def minilm(load=pretrained):
    model, ids = load("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), tokens(128)
    return FirstOutput(model, "input_ids", "attention_mask"), [ids, torch.ones_like(ids)]


def distilgpt2(load=pretrained):
    model = load("AutoModelForCausalLM", "distilbert/distilgpt2")
    return FirstOutput(model, "input_ids", use_cache=False), [tokens(128)]


def whisper():
    """The tiny one: its encoder on 30 seconds of features, and its decoder on 32 tokens."""
    model = pretrained("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny")
    flat = FirstOutput(model, "input_features", "decoder_input_ids", use_cache=False)
    return flat, [0.3 * torch.randn(1, 80, 3000), tokens(32)]


def vit():
    model = pretrained("AutoModelForImageClassification", "google/vit-base-patch16-224")
    return FirstOutput(model, "pixel_values"), [image()]


def mobilenet():
    """MobileNetV2, which is mostly depthwise and pointwise convolutions, with random weights."""
    import transformers

    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = transformers.MobileNetV2ForImageClassification(config)
    # With their initial statistics, the batch norms would let the activations die out.
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.uniform_(module.bias, 0.5, 1.5)
    with torch.no_grad():
        model.train()(torch.cat([image(), image()]))
    return FirstOutput(model, "pixel_values"), [image()]


NETWORKS = {
    make.__name__: make for make in (demucs, resnet50, minilm, distilgpt2, whisper, vit, mobilenet)
}
