import gzip

import numpy as np
import onnx
import pytest
from support.onnx_checks import normal, parsed

import tenfuse
from tenfuse import UnsupportedError, onnx_backend

W, B, X = normal(6, 5), normal(5), normal(2, 6)
LAYER = "layer (float[2, 6] x) => (float[2, 5] y) { p = MatMul(x, w)  y = Add(p, b) }"


@pytest.fixture
def path(tmp_path):
    """A model whose weights are in `weights.bin`."""
    path = tmp_path / "models" / "layer.onnx"
    path.parent.mkdir()
    model = parsed(LAYER, w=W, b=B)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(each for each in tensor.external_data if each.key == "location").value = location
    path.write_bytes(model.SerializeToString())


def assert_builds(path):
    np.testing.assert_allclose(tenfuse.build(path)(X), X @ W + B, atol=1e-5)


def test_external_data_is_read_from_the_models_folder_or_below(path):
    assert_builds(path)
    (path.parent / "data").mkdir()
    path.with_name("weights.bin").rename(path.parent / "data" / "all")
    relocate(path, "data/all")
    assert_builds(str(path))


def test_a_prepared_model_needs_neither_its_files_nor_its_proto(path):
    proto = onnx.load(path)
    prepared = [onnx_backend.prepare(path), onnx_backend.prepare(proto)]
    path.with_name("weights.bin").write_bytes(bytes(1000))
    proto.graph.initializer[0].raw_data = bytes(W.nbytes)
    for model in prepared:
        np.testing.assert_allclose(model.run(X)[0], X @ W + B, atol=1e-5)


def test_a_download_cache_may_link_the_model_and_its_data_into_one_store(path, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate([path, path.with_name("weights.bin")]):
        file.symlink_to(file.rename(tmp_path / "blobs" / str(number)))
    assert_builds(path)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(path, tmp_path, way):
    outside = path.with_name("weights.bin").rename(tmp_path / "weights.bin")
    if way == "link":
        path.with_name("weights.bin").symlink_to(outside)
    else:
        relocate(path, "../weights.bin" if way == "relative" else str(outside))
    with pytest.raises(ValueError, match="is outside the model's folder"):
        tenfuse.build(path)


def test_absent_or_short_external_data_is_named(path):
    with pytest.raises(ValueError, match="is not loaded; give the model's path"):
        tenfuse.build(onnx.load(path, load_external_data=False))
    data = path.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"'weights\.bin' of tensor 'b' is truncated"):
        tenfuse.build(path)
    data.unlink()
    with pytest.raises(FileNotFoundError, match=r"'weights\.bin' of tensor 'w' is missing"):
        tenfuse.build(path)


def test_a_model_cut_anywhere_is_called_truncated(path):
    data = parsed(LAYER, w=W, b=B).SerializeToString()
    for length in range(1, len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=r"layer\.onnx is truncated"):
            tenfuse.build(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"PK\x03\x04" + bytes(40), "a zip archive"),
        (gzip.compress(b"model", mtime=0), "gzip"),
        (b"\x80\x04}.", "is not an ONNX model"),
    ],
)
def test_a_foreign_file_is_named_for_what_it_is(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        tenfuse.build(path)


def test_a_weight_of_the_wrong_length_is_named():
    model = parsed(LAYER, w=W, b=B)
    model.graph.initializer[0].dims[0] = 7
    with pytest.raises(ValueError, match=r"tensor 'w' of shape \(7, 5\) has 120 bytes"):
        tenfuse.build(model)


def test_an_opset_that_is_too_new_is_refused():
    with pytest.raises(UnsupportedError, match="uses opset 99"):
        tenfuse.build(parsed(LAYER, 99, w=W, b=B))


@pytest.mark.parametrize("start", [tenfuse.build, onnx_backend.prepare])
def test_one_error_lists_every_missing_operator_with_its_place(start):
    model = parsed(
        """g (float[3] x, bool c) => (float[3] y) {
            [first] a = acme.Warp(x)
            b = RandomUniformLike(a)
            [choice] y = If(c) <
                then_branch = t () => (float[3] u) { [inner] u = acme.Fold(b) },
                else_branch = e () => (float[3] v) { v = acme.Warp(b) }>
        }""",
        imports=', "acme" : 1',
    )
    with pytest.raises(UnsupportedError) as caught:
        start(model)
    assert str(caught.value).splitlines()[1:-1] == [
        "  acme.Warp, used by node 'first', the node that makes 'v' in node 'choice'",
        "  onnx.RandomUniformLike, used by the node that makes 'b'",
        "  acme.Fold, used by node 'inner' in node 'choice'",
    ]
