"""Separates a song into stems with Demucs, as its own package defines it.

Run it with `python -m tenfuse.examples.song song.mp3`. It needs `demucs`, which also reads the
file, cuts it into overlapping chunks and fades between them. Only the network is replaced.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

import tenfuse


def compile_in_place(network: Any, device: str | None = None) -> None:
    """Gives `network` a `forward` that runs an engine, for chunks of its training length."""
    length = int(network.segment * network.samplerate)
    # The hybrid models without a transformer take a song's last chunk at its own length.
    valid_length: Callable[[int], int] = getattr(network, "valid_length", int)
    chunk = tenfuse.fake((1, network.audio_channels, valid_length(length)), torch.float32)
    engine = tenfuse.build(network, chunk, device=device)
    network.valid_length = lambda _: chunk.shape[-1]
    network.forward = lambda mix: torch.utils.dlpack.from_dlpack(engine(mix))


def main(
    song: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An audio file.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="A folder.")] = Path("stems"),
    model: Annotated[str, typer.Option(help="The name of the weights.")] = "htdemucs_6s",
    repo: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A folder to look in, instead of the hub."),
    ] = None,
    device: Annotated[str | None, typer.Option(help="cpu or cuda.")] = None,
) -> None:
    """Writes one WAV file for each stem of SONG."""
    from demucs.api import LoadAudioError, Separator
    from demucs.audio import save_audio
    from demucs.repo import ModelLoadingError

    try:
        separator = Separator(model, repo, device="cpu", shifts=0, progress=True)
        for network in getattr(separator.model, "models", [separator.model]):
            typer.echo(f"Compiling {type(network).__name__}", err=True)
            compile_in_place(network, device)
        _, stems = separator.separate_audio_file(song)
    except (LoadAudioError, ModelLoadingError, OSError) as error:
        raise SystemExit(f"cannot separate {song} with {model}: {error}") from None
    out.mkdir(parents=True, exist_ok=True)
    for name, stem in stems.items():
        save_audio(stem, out / f"{name}.wav", separator.samplerate)
        typer.echo(out / f"{name}.wav")


if __name__ == "__main__":
    typer.run(main)
