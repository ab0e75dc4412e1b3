import json
import warnings

import numpy as np
from support.eager import assert_same, normal

import tenfuse

X = normal(40, 40)


def mixed(a, scale):
    for _ in range(50):
        a *= np.cos(a) * scale
    inverse = np.linalg.pinv(a + np.eye(40), hermitian=True)
    text = json.dumps({"<b>": float(inverse[0, 0])})
    return len(text) + np.random.rand()


def modes(report, function):
    first = function.__code__.co_firstlineno
    return {(x.where.line - first, x.mode.value): x for x in report.lines}


def test_each_line_has_its_way_of_running_and_its_reason():
    a, state = X.copy(), np.random.get_state()[1].copy()
    with warnings.catch_warnings(action="error"):
        report = tenfuse.jit(mixed, strict=True).explain(a, 0.5)
    assert_same((a, np.random.get_state()[1].copy()), (X, state))
    lines = modes(report, mixed)
    assert lines[2, "compiled"].seconds > 0
    assert lines[3, "host call"].why == "numpy.linalg.pinv"
    assert "json.dumps" in lines[4, "Python"].why
    assert (2, "Python") not in lines
    assert "a *= np.cos(a) * scale" in str(report)
    assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()


def test_derivatives_and_methods_explain_themselves():
    def loss(x):
        return np.sin(x).sum()

    class Model:
        @tenfuse.jit
        def step(self):
            self.u = np.cos(self.u)

    assert (1, "compiled") in modes(tenfuse.grad(loss).explain(X), loss)
    model = Model()
    model.u = X
    assert model.step.explain().compiled_lines and model.u is X
