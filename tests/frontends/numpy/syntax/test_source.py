"""A function is captured only from the source that it was compiled from."""

import importlib.util
import linecache

from support.eager import agrees, falls_back, normal

X = normal(4, 4)


def test_a_notebook_cell_is_compiled(monkeypatch):
    cell, file, namespace = "import numpy as np\ndef f(x):\n    return np.sin(x)\n", "<cell-3>", {}
    monkeypatch.setitem(linecache.cache, file, (len(cell), None, cell.splitlines(True), file))
    exec(compile(cell, file, "exec"), namespace)
    agrees(namespace["f"], (X,))


def load(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_source_that_is_missing_or_edited_is_not_trusted(tmp_path):
    falls_back(eval("lambda x: x + 1"), X, match="source .* not available")
    module = load(tmp_path / "edited.py", "def f(x):\n    return x + 1\n")
    (tmp_path / "edited.py").write_text("def f(x):\n    return x + 2\n")
    falls_back(module.f, X, match="has changed")


def test_two_lambdas_on_one_line():
    for function in (lambda x: x + 1, lambda x: (lambda y: y * 2)(x) - 1):
        agrees(function, (X,))
