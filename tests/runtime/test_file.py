"""The engine file: how it is saved, and what a damaged or foreign one does."""

import contextlib
import io
import os
import pickle
import shutil
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from support.engines import X, assert_agrees, rewritten, small_engine

import tenfuse
from tenfuse import EngineError, RecompileWarning
from tenfuse.loading import load_as_built

pytestmark = pytest.mark.filterwarnings("error::tenfuse.RecompileWarning")


@pytest.fixture
def path(tmp_path):
    small_engine().save(tmp_path / "small.engine")
    return tmp_path / "small.engine"


def test_weights_are_stored_once_aligned_and_mapped(tmp_path):
    weights = np.random.default_rng(0).normal(size=(512, 1024)).astype("f4")
    engine = tenfuse.build(lambda x: np.tanh(x @ weights), np.ones((4, 512), "f4"))
    engine.save(tmp_path / "a")
    assert (tmp_path / "a").stat().st_size < 1.05 * weights.nbytes
    with zipfile.ZipFile(tmp_path / "a") as archive:
        assert archive.testzip() is None
        assert {info.compress_type for info in archive.infolist()} == {zipfile.ZIP_STORED}
    copied, x = tenfuse.load(tmp_path / "a"), np.ones((4, 512), "f4")
    assert str(tmp_path / "a") not in open("/proc/self/maps").read()  # noqa: SIM115
    loaded = tenfuse.load(tmp_path / "a", mapped=True)
    assert str(tmp_path / "a") in open("/proc/self/maps").read()  # noqa: SIM115
    assert all(constant.ctypes.data % 64 == 0 for constant in loaded.program.constants)
    loaded.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    small_engine().save(tmp_path / "a")
    assert np.array_equal(loaded(x), engine(x)) and np.array_equal(copied(x), engine(x))


@pytest.mark.parametrize("opened", [tenfuse.load, load_as_built])
def test_a_loaded_engine_outlives_a_copy_over_its_file(tmp_path, opened):
    x, random = np.ones((4, 512), "f4"), np.random.default_rng(0)
    for name, width in {"live": 1024, "retrained": 1024, "smaller": 8}.items():
        weights = random.normal(size=(512, width)).astype("f4")
        tenfuse.build(lambda x: x @ weights, x).save(tmp_path / name)  # noqa: B023
    saved, expected = (tmp_path / "live").read_bytes(), tenfuse.load(tmp_path / "live")(x)
    engine = opened(tmp_path / "live")
    for other in ("retrained", "smaller"):
        shutil.copyfile(tmp_path / other, tmp_path / "live")
        assert np.array_equal(engine(x), expected)
    engine.save(tmp_path / "live")
    assert (tmp_path / "live").read_bytes() == saved


def test_a_changed_byte_or_a_cut_is_refused_or_harmless(path):
    data, random, expected = path.read_bytes(), np.random.default_rng(0), small_engine()(X)
    directory = data.index(b"PK\x01\x02")
    places = [*random.integers(len(data), size=300), *range(directory, len(data), 3), *range(40)]
    refused = 0
    for place in places:
        changed = bytearray(data)
        changed[place] ^= int(random.integers(1, 256))
        path.write_bytes(changed)
        try:
            assert np.array_equal(tenfuse.load(path)(X), expected)
        except EngineError:
            refused += 1
        path.write_bytes(data[:place])
        with pytest.raises(EngineError):
            tenfuse.load(path)
    assert refused > 300


def mutated(data, random):
    """JSON with one of its parts, at any depth, dropped or replaced."""
    if isinstance(data, dict | list) and data and random.random() < 0.9:
        key = list(data)[random.integers(len(data))] if isinstance(data, dict) else None
        key = random.integers(len(data)) if key is None else key
        data[key] = mutated(data[key], random)
        if random.random() < 0.05:
            del data[key]
        return data
    return [None, -1, 10**6, "x", [], {}, [[]], 0.5, True][random.integers(9)]


@pytest.mark.parametrize("member", ["tenfuse.json", "graph.json", "program.json"])
def test_malformed_descriptions_raise_only_engine_errors(path, member):
    from tenfuse.portable import restore_graph

    data, random = path.read_bytes(), np.random.default_rng(1)
    for _ in range(int(os.environ.get("FUZZ_SEEDS", 200))):
        path.write_bytes(rewritten(data, member, lambda fields: mutated(fields, random)))
        with contextlib.suppress(EngineError, RecompileWarning):
            restore_graph(tenfuse.load(path).stored_graph())


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, "text")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"ftrt" + bytes(99), "TensorRT plan.*--onnx"),
        (b"\2\0\0\0{}ptrt" + bytes(99), "TensorRT plan"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (pickle.dumps([1]), "not a tenfuse engine"),
        (zipped("model/data.pkl"), "a zip, but no engine"),
    ],
)
def test_a_foreign_file_is_named_for_what_it_is(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(EngineError, match=message):
        tenfuse.load(path)


def test_a_later_format_is_refused(path):
    path.write_bytes(rewritten(path.read_bytes(), "tenfuse.json", lambda _: {"format": 99}))
    with pytest.raises(EngineError, match="format version 99, which needs a later tenfuse"):
        tenfuse.load(path)


def test_a_full_disk_or_a_kill_leaves_the_earlier_file_whole(path):
    before = path.read_bytes()
    script = f"""
import resource, signal, sys, tenfuse
engine = tenfuse.load({str(path)!r})
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
engine.save({str(path)!r})"""
    full = subprocess.run([sys.executable, "-c", script, "SIG_IGN"], capture_output=True, text=True)
    assert f"File too large: '{path}'" in full.stderr
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before
    killed = subprocess.run([sys.executable, "-c", script, "SIG_DFL"])
    assert killed.returncode == -signal.SIGXFSZ and path.read_bytes() == before


def test_saving_keeps_links_and_permissions(path):
    (link := path.with_name("link")).symlink_to(path)
    path.chmod(0o640)
    small_engine().save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(FileNotFoundError, match="nowhere/x"):
        small_engine().save(path.parent / "nowhere" / "x")


class SingularError(ZeroDivisionError):
    pass


def solved(a, state):
    if a[0, 0] == 0:
        raise SingularError("no pivot")
    state["steps"] += 1
    values, _ = np.linalg.eigh(a, UPLO="U")
    return {"values": values, "x": (scipy.linalg.solve(a, values, assume_a="her"),)}


@pytest.mark.parametrize("target", [None, "host"])
def test_nesting_writes_errors_and_library_calls_survive(path, target, monkeypatch):
    a, state = np.eye(3) + 0.25, {"steps": np.zeros(2)}
    engine = tenfuse.build(solved, a, state)
    engine.save(path)
    monkeypatch.delitem(sys.modules, __name__, raising=False)
    loaded = tenfuse.load(path, target=target)
    np.testing.assert_array_equal(loaded(a, state)["x"], solved(a, state)["x"])
    assert state["steps"].tolist() == [2, 2]
    with pytest.raises(ZeroDivisionError, match="no pivot") as caught:
        loaded(a * 0, state)
    assert type(caught.value).__name__ == "SingularError"


def test_an_engine_that_calls_the_users_python_says_why_it_cannot_be_saved(path):
    def noisy(x):
        print(x)
        return x + 1

    with pytest.raises(tenfuse.UnsupportedError, match=r"test_file.py:\d+: .* calls print"):
        tenfuse.jit(noisy).engine(X).save(path)
    assert_agrees(tenfuse.load(path))


def test_a_library_call_whose_result_has_an_open_length(path):
    x = np.sin(np.arange(40.0))
    tenfuse.build(lambda x: scipy.signal.find_peaks(x)[0], x).save(path)
    assert np.array_equal(tenfuse.load(path)(x * x), scipy.signal.find_peaks(x * x)[0])
