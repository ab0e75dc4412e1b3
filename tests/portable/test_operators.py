import dataclasses
import importlib
import json
import pkgutil

import numpy as np
import pytest
from fuzz.random_graphs import random_program
from support.fakes import eagerly, traced
from support.samples import SAMPLES

from tenfuse import EngineError, ops
from tenfuse.driver.pipeline import optimise
from tenfuse.ir.graph import Primitive
from tenfuse.passes.fingerprint import fingerprint
from tenfuse.portable import restore_graph, store_graph
from tenfuse.portable.operators import NEVER_STORED, OPERATORS
from tenfuse.portable.settings import Reader, Writer


def leaves_below(cls):
    below = [each for each in cls.__subclasses__() if each.__module__.startswith("tenfuse.")]
    return {leaf for each in below for leaf in leaves_below(each)} if below else {cls}


def test_every_primitive_and_each_of_its_fields_has_a_stored_form():
    for module in pkgutil.walk_packages(ops.__path__, "tenfuse.ops."):
        importlib.import_module(module.name)
    assert leaves_below(Primitive) - {ops.Routine} == {
        *NEVER_STORED,
        *(form.primitive for form in OPERATORS.values()),
    }
    for primitive, settings in OPERATORS.values():
        assert len(dataclasses.fields(primitive)) == len(settings.split()), primitive


def assert_survives(graph):
    graph = optimise(graph)
    errors = [node.op.error for node in graph.walk() if isinstance(node.op, ops.Check)]
    restored = restore_graph(store_graph(graph), errors=errors)
    for node in graph.walk():
        for value in node.outputs:
            value.name = None
    assert fingerprint(restored) == fingerprint(graph)


def test_the_samples_graphs_survive():
    for sample in SAMPLES[::4]:
        assert_survives(eagerly(traced, sample.function, *sample.arguments())[0])


def test_graphs_with_loops_and_branches_survive():
    for seed in range(40):
        assert_survives(random_program(seed)[0])


def test_floats_survive_in_strict_json():
    floats = (0.1, -0.0, np.float32(0.1), float("inf"), float("-inf"), float("nan"), 1.0)
    text = json.dumps(Writer([]).write(floats), allow_nan=False)
    assert repr(Reader([], [], [], []).read(json.loads(text))) == repr(tuple(map(float, floats)))


@pytest.mark.parametrize(
    ("old", "new"),
    [('"operators":1', '"operators":2'), ('"reduce"', '"teleport"'), ('"axes"', '"whither"')],
)
def test_a_later_operator_set_is_refused(old, new):
    stored = store_graph(optimise(traced(lambda x: x.sum(), np.ones(5))[0]))
    with pytest.raises(EngineError, match="needs a later tenfuse"):
        restore_graph(stored._replace(text=stored.text.replace(old.encode(), new.encode())))
