"""`build` finds what a later call would read, keeps or refuses it, and changes nothing."""

import collections
import copy
import functools
import itertools
import random
import textwrap
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.torch_checks import assert_close, assert_engine_agrees
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor

import tenfuse
from tenfuse import Dim, UnsupportedError, fake


class Slotted:
    __slots__ = ("count", "total")

    def __init__(self):
        self.total, self.count = torch.zeros(3), 0


def counter():
    count = 0

    def advance():
        nonlocal count
        count += 1
        return count

    return advance


def module_of(setup, body):
    """A module with these statements in `__init__` and in `forward`, and globals of its own."""
    source = "class Model(nn.Module):\n calls = 0\n def __init__(self):\n  super().__init__()\n"
    source += textwrap.indent(setup, "  ") + "\n def forward(self, x):\n"
    names = {name: x for name, x in globals().items() if not name.startswith("__")}
    names |= {"__name__": "model", "STEP": 0, "LOG": [], "deque": collections.deque}
    names |= {"itertools": itertools, "time": time, "SimpleNamespace": SimpleNamespace, "nn": nn}
    exec(source + textwrap.indent(body, "  "), names)
    torch.manual_seed(0)
    return names["Model"]().eval()


def seed():
    random.seed(1)
    np.random.seed(1)


def outputs(model, shapes=(3,) * 4):
    inputs = [torch.arange(n).cos() * (k + 1) for k, n in enumerate(shapes)]
    return [model(x).clone() for x in inputs]


STATE = {
    "Model.first": ("self.first = True", "y = x * self.first; self.first = False; return y"),
    "Model.mode": ("self.mode = 'a'", "y = x * len(self.mode); self.mode = 'ab'; return y"),
    "Model.n": ("self.n = 0", "self.n += 1; return x * (self.n > 1000)"),
    "Model.calls": ("", "type(self).calls += 1; return x * self.calls"),
    "STEP": ("", "global STEP; STEP += 1; return x * STEP"),
    "LOG": ("", "LOG.append(1); return x * (len(LOG) > 50)"),
    "count": ("self.next = counter()", "return x * self.next()"),
    "Model.c.total": (
        "self.c = SimpleNamespace(total=torch.zeros(3))",
        "self.c.total = self.c.total + x; return self.c.total * 1",
    ),
    "Model.s.total": ("self.s = Slotted()", "self.s.total = self.s.total + x; return self.s.total"),
    "Model.s.count": ("self.s = Slotted()", "self.s.count += 1; return x * self.s.count"),
    "Model.h": ("self.h = None", "self.h = x if self.h is None else self.h + x; return self.h"),
    "Model.anchor": (
        "",
        "if not hasattr(self, 'anchor'): self.anchor = x.clone()\nreturn x - self.anchor",
    ),
    "Model.scale": (
        "self.scale = None",
        "if self.scale is None: self.scale = x.sum().item()\nreturn x * self.scale",
    ),
    "Model.window": (
        "self.window = deque(maxlen=2)",
        "self.window.append(x); return torch.stack(list(self.window)).mean(0)",
    ),
    "Model.delay": (
        "self.delay = deque([torch.zeros(3)] * 9)",
        "self.delay.append(x); return self.delay.popleft()",
    ),
    "Model.past": ("self.past = []", "self.past.append(x); return torch.stack(self.past).sum(0)"),
    "Model.older": (
        "self.old = self.older = torch.zeros(3)",
        "y = x + self.older; self.older, self.old = self.old, x; return y",
    ),
    "Model.seen": ("self.seen = set()", "y = x * (1 in self.seen); self.seen.add(1); return y"),
    r"Model.d\['n'\]": (
        "self.d = collections.Counter()",
        "self.d['n'] += 1; return x * self.d['n']",
    ),
    "Model.ticks": ("self.ticks = itertools.count()", "return x * next(self.ticks)"),
    "Model.tick": ("self.tick = itertools.count().__next__", "return x * self.tick()"),
    "Model.gains": ("self.gains = (2 ** k for k in range(9))", "return x * next(self.gains)"),
    "Model.pair": ("self.pair = (iter([1, 2, 3, 4]), 1)", "return x * next(self.pair[0])"),
    "Model.lazy": (
        "self.lazy = None",
        "self.lazy = self.lazy or itertools.cycle([1, 1, 1, 2])\nreturn x * next(self.lazy)",
    ),
    "Model.array": ("self.array = np.zeros(2)", "self.array[0] += 1; return x * self.array[0]"),
    "Model.buffer": ("self.buffer = nn.Buffer(torch.zeros(3))", "return self.buffer.add_(x) * 1"),
    "Model.lent": ("self.lent = torch.zeros(3)", "self.lent.numpy()[0] += 1; return x + self.lent"),
    "Model.ring": (
        "self.ring = torch.zeros(4)",
        "y = x + self.ring[1:]; self.ring[:3] = x; return y",
    ),
    "Model.sum": (
        "self.sum = None",
        "if self.sum is None: self.sum = torch.zeros(3)\nself.sum += x; return self.sum * 1",
    ),
    "Model.peak": (
        "self.peak = False",
        "y = x * self.peak\nif x.sum() < 0: self.peak = True\nreturn y",
    ),
    "Model.rng": ("self.rng = np.random.default_rng(0)", "return x * self.rng.random()"),
    "Model.legacy": ("self.legacy = np.random.RandomState(0)", "return x * self.legacy.rand()"),
    "Model.own": ("self.own = random.Random(0)", "return x * (self.own.random() < 1e-9)"),
    "numpy.random": ("", "return x + torch.from_numpy(np.random.rand(3).astype('f4'))"),
    r"random\.random": ("", "return x * (random.random() < 1e-9)"),
    "random": ("", "return x * random.gauss(0, 1)"),
    "held": (
        "self.held = functools.lru_cache(lambda: [0])",
        "self.held()[0] += 1; return x * self.held()[0]",
    ),
    "defaults": (
        "def f(memo=[]): memo.append(1); return len(memo)\nself.f = f",
        "return x * self.f()",
    ),
}


# These grow without end, or keep what is not an array or a number.
REFUSED = ["LOG", "Model.past", "defaults", "Model.array", "Model.lent"]
REFUSED += ["Model.ticks", "Model.tick", "Model.gains", "Model.pair", "Model.lazy"]
REFUSED += ["Model.rng", "Model.legacy", "Model.own", "numpy.random", r"random\.random", "random"]


@pytest.mark.parametrize("name", [name for name in STATE if name not in REFUSED])
def test_the_engine_keeps_state_and_the_module_is_left_as_it_was(name):
    expected, model = outputs(module_of(*STATE[name]), (3,) * 12), module_of(*STATE[name])
    engine = tenfuse.build(model, torch.ones(3))
    assert_close(outputs(lambda x: torch.from_numpy(engine(x)), (3,) * 12), expected)
    assert_close(outputs(model, (3,) * 12), expected)


@pytest.mark.parametrize("name", REFUSED)
def test_other_state_is_refused_by_name_and_left_as_it_was(name):
    seed()
    expected, model = outputs(module_of(*STATE[name])), module_of(*STATE[name])
    seed()
    with pytest.raises(UnsupportedError, match=rf"changes .*{name}.* a later call would read"):
        tenfuse.build(model, torch.ones(3))
    assert_close(outputs(model), expected)


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("return x + torch.tensor(np.random.rand())", "np.random.rand"),
        ("return x * time.time()", "time.time"),
        ("return x * (time.monotonic() > 1e12)", "time.monotonic"),
        ("return x * np.random.default_rng().random()", "default_rng"),
        ("return x + torch.rand(3, generator=self.g.manual_seed(3))", "aten.rand"),
    ],
)
def test_the_clock_and_fresh_entropy_are_refused(body, name):
    model = module_of("self.g = torch.Generator().manual_seed(1)", body)
    with pytest.raises(UnsupportedError, match=name):
        tenfuse.infer(model, torch.ones(3))
    assert model.g.initial_seed() == 1


HARMLESS = {
    "last": ("self.last = None", "self.last = x.softmax(0); return self.last * 2"),
    "number": ("", "self.loss = x.sum().item(); return x"),
    "appended": ("self.log = []", "self.log.append(x.sin()); return x.cos()"),
    "bound": ("self.log = []; self.put = self.log.append", "self.put(x); return x"),
    "grouped": ("self.log = collections.defaultdict(list)", "self.log['a'].append(x); return x"),
    "bounded": ("self.log = deque(maxlen=9)", "self.log.append(x); return x"),
    "emptied": ("self.l = []", "self.l.clear(); self.l.append(-x); return self.l[0]"),
    "first": ("self.x = None", "if self.x is None: self.x = x.clone()\nreturn -x"),
    "conditional": ("", "if x.sum() > 0: self.x = x * 2\nreturn -x"),
    "hook": (
        "self.f = nn.Linear(3, 3); self.f.register_forward_hook(lambda m, i, o: LOG.append(o))",
        "return self.f(x)",
    ),
    "table": (
        "self.t = None",
        "if self.t is None: self.t = torch.arange(9.0).cos()[1::2]\nreturn x * self.t[:3]",
    ),
    "large table": (
        "self.t = None",
        "if self.t is None: self.t = torch.ones(1100, 1100).tril()\nreturn x * self.t[1, :3]",
    ),
    "keyed": (
        "self.t = {}",
        "if x.shape not in self.t: self.t[x.shape] = torch.ones(3)\nreturn x + self.t[x.shape]",
    ),
    "memoised": ("self.f = functools.lru_cache(lambda n: torch.arange(n))", "return x * self.f(3)"),
    "flag": (
        "self.ready = False",
        "if not self.ready: self.w, self.ready = np.hanning(3), True\nreturn x * self.w[1]",
    ),
    "weight norm": ("self.f = nn.utils.weight_norm(nn.Linear(3, 3))", "return self.f(x)"),
    "spectral norm": ("self.f = nn.utils.spectral_norm(nn.Linear(3, 3))", "return self.f(x)"),
    "lstm": ("self.f = nn.LSTM(3, 3)", "self.f.flatten_parameters(); return self.f(x[None])[0]"),
    "cast": ("self.w = torch.ones(3)", "self.w.data = self.w.double(); return x * self.w"),
    "scratch": ("self.b = torch.ones(5)", "self.b[1:4] = x; return self.b[:3] + self.b[2:]"),
    "lazy scratch": (
        "self.b = None",
        "if self.b is None: self.b = torch.zeros(3)\nself.b.copy_(x); return self.b * 2",
    ),
    "one outcome": ("", "return x.roll(random.randrange(1))"),
    "layer drop": ("self.p = 0.0", "return x if np.random.uniform(0, 1) < self.p else -x"),
    "seeded": ("", "np.random.seed(3); return x * np.random.rand()"),
    "own generator": ("", "return x * np.random.default_rng(3).random()"),
    "timed": ("", "t = time.time(); y = -x; self.took = time.time() - t; return y"),
    "printed time": ("", "print(round(time.time(), 2), '%.1f' % time.time()); return -x"),
    "unused iterator": ("self.i = iter([1])", "return -x"),
}


def contents(model):
    held = [vars(model), model.forward.__globals__["LOG"], *map(vars, model.children())]
    return [repr(each) for each in held], np.random.get_state()[1:3][1], random.getstate()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", HARMLESS)
def test_what_no_later_call_reads_builds(name):
    model = module_of(*HARMLESS[name])
    before = contents(model)
    with warnings.catch_warnings(action="error"):
        engine = tenfuse.build(model, torch.ones(3))
    assert contents(model) == before
    for got, wanted in zip(outputs(lambda x: torch.from_numpy(engine(x))), outputs(model)):
        assert_close(got, wanted)


def test_a_lazy_module_stays_lazy():
    model = nn.LazyLinear(2)
    with pytest.raises(UnsupportedError, match="call the module once"):
        tenfuse.infer(model, torch.ones(3))
    assert model.has_uninitialized_params() and model(torch.ones(5)).shape == (2,)


def test_a_memo_keeps_nothing_of_the_capture():
    for limit in (None, 8):
        mask = functools.lru_cache(limit)(lambda n: torch.ones(n, n).tril())
        tenfuse.infer(lambda x, mask=mask: x * mask(1100)[1, :3], torch.ones(3))
        assert not isinstance(mask(1100), FakeTensor) and not mask(1100).is_inference()


GROWING = "if self.t is None or self.t.shape[0] < n: self.t = {}\nreturn x * self.t[:n]"


@pytest.mark.parametrize(
    "body",
    [
        GROWING.format("torch.arange(n).cos()"),
        "if n != self.n: self.n, self.t = n, torch.arange(n) / n\nreturn x * self.t",
        "if n > len(self.u): self.u = torch.arange(n)\nreturn x * self.u[:n]",
        "self.n = n; return x * n",
    ],
)
def test_a_table_for_run_time_sizes_builds(body):
    model = module_of(
        "self.t, self.n, self.u = None, 0, torch.arange(99)", "n = x.shape[0]\n" + body
    )
    engine = tenfuse.build(model, fake(Dim("n", max=200), torch.float32))
    assert model.t is None and model.n == 0
    for n in (5, 150, 2):
        assert_engine_agrees(engine, model, torch.randn(n))


@pytest.mark.parametrize(
    "body",
    [
        GROWING.format("torch.arange(n) / n"),
        "if self.t is None: self.t = n\nreturn x / self.t",
    ],
)
def test_a_table_that_remembers_an_earlier_size_is_state(body):
    model = module_of("self.t = None", "n = x.shape[0]\n" + body)
    engine = tenfuse.build(model, fake(Dim("n", max=200), torch.float32))
    for n in (5, 150, 2):
        assert_engine_agrees(engine, model, torch.randn(n))


@pytest.mark.parametrize("entry", [tenfuse.build, tenfuse.infer, tenfuse.capture])
def test_a_program_that_fails_is_left_as_it_was(entry):
    model = module_of("self.c = SimpleNamespace(log=[])", "self.c.log.append(x); return x.numpy()")
    before = copy.deepcopy(model.c)
    with pytest.raises(UnsupportedError, match="takes data out"):
        entry(model, torch.ones(3))
    assert model.c == before
