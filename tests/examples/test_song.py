import numpy as np
import pytest
import torch
from demucs.api import Separator
from scipy.io import wavfile
from support import architectures

from tenfuse.examples import song


@pytest.fixture
def folder(tmp_path):
    """It has random weights as `demucs` stores its own, and a song of four and a half chunks."""
    torch.manual_seed(0)
    model = architectures.lively(architectures.demucs()[0])
    args, kwargs = model._init_args_kwargs
    package = {"klass": type(model), "args": args, "kwargs": kwargs, "state": model.state_dict()}
    torch.save(package, tmp_path / "random.th")
    (tmp_path / "tiny.yaml").write_text("models: [random]")
    wavfile.write(tmp_path / "song.wav", 500, (0.02 * torch.randn(1700, 2)).numpy())
    return tmp_path


def test_the_six_stems_are_those_of_demucs(folder, capsys):
    song.main(folder / "song.wav", folder / "stems", "tiny", folder)
    assert "100%" in capsys.readouterr().err
    _, expected = Separator("tiny", folder, "cpu", 0).separate_audio_file(folder / "song.wav")
    assert len(expected) == len(list((folder / "stems").iterdir())) == 6
    for name, stem in expected.items():
        rate, written = wavfile.read(folder / "stems" / f"{name}.wav")
        assert rate == 250 and written.std() > 30
        np.testing.assert_allclose(written.T, 32767 * stem.numpy(), atol=1.5)


@pytest.mark.parametrize(("file", "model"), [("tiny.yaml", "tiny"), ("song.wav", "absent")])
def test_bad_input_is_named(folder, file, model):
    with pytest.raises(SystemExit, match=f"cannot separate .*{file} with {model}: "):
        song.main(folder / file, folder / "stems", model, folder)
