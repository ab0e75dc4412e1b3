"""Random programs in which some statements cannot compile, and have effects on all the rest.

Every effect prints, so the output shows their order. Numbers are small halves, and so exact.
"""

import contextlib
import io
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
from fuzz.cases import Case, assert_agree

import tenfuse
from tenfuse.frontends.numpy.jit.splitting.regions import Region

# This is compiled with no source, into the program's own globals.
_SOURCELESS = """
TICKS, KEPT = [0], []

def tick():
    TICKS[0] += 1
    return TICKS[0]

def shown(x):
    return (x.dtype, x.tolist()) if isinstance(x, np.ndarray | np.generic) else x

def note(*values):
    print(tick(), [(type(x).__name__, shown(x)) for x in values])

def measure(x):
    note(x)
    return float(np.sum(x) + TICKS[0]) % 8

def draw():
    note()
    return np.random.randint(8)

def stir(array):
    note(array)
    array[...] = (array[::-1] + TICKS[0]) % 8

def same(array):
    note(array)
    return array

def keep(array):
    note(array, [array is x for x in KEPT])
    KEPT[:] = *KEPT[-2:], array

def peek():
    note(*KEPT)

def poke():
    for array in KEPT:
        stir(array)

def kept(otherwise):
    return KEPT[-1] if KEPT and KEPT[-1].shape == otherwise.shape else otherwise

def anything():
    n = tick()
    return [1.5, n % 8, np.float32(2), np.arange(3.0), True, np.ones((2, 2), int), 0.5][n % 7]

def resized(period):
    n = tick() // period
    return np.arange(4 + n % 3, dtype=["f8", "f8", "f4"][n // 2 % 3])

def retune(state, array):
    note(state.clock, state.u, state.history)
    state.clock = TICKS[0] % 4 if TICKS[0] % 3 else 0.5
    state.u = array if TICKS[0] % 2 else (array + 1) % 8
    state.history.append(1.5)

def refill(box):
    note(sorted(box.items()))
    box["t"] = box[f"key{TICKS[0] % 2}"] = TICKS[0] % 8 / 2

def rebind_globals():
    global GAIN, FIELD, rate
    note(GAIN, FIELD)
    GAIN, FIELD = TICKS[0] % 5 if TICKS[0] % 2 else 1.5, (FIELD + 1) % 8
    rate = slow if rate is fast else fast

def rebind_cell(function):
    (cell,) = function.__closure__
    note(cell.cell_contents)
    cell.cell_contents = TICKS[0] % 8 / 2

def call(function, *arguments):
    note()
    return function(*arguments)

def every(period):
    note()
    return TICKS[0] % period == 0

def fail(period):
    if every(period):
        raise Halt(TICKS[0])

def stream(count):
    for _ in range(count):
        note()
        yield TICKS[0] % 4

class Halt(Exception):
    pass

class Scope:
    def __init__(self, array, swallows):
        self.array, self.swallows = array, swallows

    def __enter__(self):
        stir(self.array)
        return TICKS[0] % 8 / 2

    def __exit__(self, kind, error, traceback):
        note(self.array, kind and kind.__name__)
        return self.swallows and kind is Halt
"""

_START = """import json, pickle, struct, zlib
from tqdm import tqdm

GAIN, FIELD = 1.0, np.arange(8.0)

def slow(x): return x % 4
def fast(x): return (2 * x + 1) % 8
rate = slow

def counting(count, array):
    for n in range(count):
        array[:] = (array + n) % 8
        if n % 4 == 1:
            stir(array)
        yield n
"""
_PARAMETERS = "a, b, k, x, state, box, rng"
_LOCALS = "m, t, v, w, c = 1, 0.5, 2.0, np.zeros(4), a + 1"
_CLOSURES = [
    "z = 1.0",
    "def get(): return z",
    "def bump(step):",
    "    nonlocal z",
    "    z = (z + step) % 8",
    "    return z",
]


@dataclass
class State:
    u: np.ndarray
    clock: float
    history: list


class _Writer:
    """Writes one function, which may make the `calls`."""

    def __init__(self, random, calls=()):
        self.random, self.calls, self.counters = random, calls, []
        self.has_closures = random.random() < 0.25
        self.opacity, self.is_opaque = self.pick(0.15, 0.3, 0.5), False

    def pick(self, *options):
        return self.random.choice(options)

    def integer(self):
        return self.pick("k", "m", "2", *self.counters * 3)

    def real(self):
        element = f"{self.arrays()[0]}[{self.integer()} % 4]"
        closed = ["z", "get()"] * self.has_closures
        return self.pick(
            "x", "t", "t", "state.clock", "box['t']", "GAIN", element, element, *closed
        )

    def arrays(self):
        return self.random.sample(["a", "b", "c", self.pick("state.u", "state.u", "FIELD")], 2)

    def test(self):
        i = self.counters[-1] if self.counters else "k"
        rare, frequent = f"{i} % 16 == {self.pick(0, 2, 15)}", f"{i} % 3 != 1"
        return self.pick(rare, frequent, f"{self.real()} > {self.random.randrange(7)}")

    def compilable(self):
        i, x, (a, b) = self.integer(), self.real(), self.arrays()
        return self.pick(
            f"{a} += {x} % 4",
            f"{a}[{i} % 4] = {x} % 8 + 1",
            f"{a}[1:-1] = ({a}[2:] + {b}[:-2]) % 8",
            f"{a}[{b} > 3] = {x} % 4",
            f"{a} = ({a} + {b}[::-1]) % 8",
            f"{a}, {b} = {b}, {a}",
            f"c = {a}{self.pick('', '[::-1]')}",
            f"for q in range(len(a)): {a}[q] = ({a}[q - 1] + {b}[q]) % 8",
            f"t = {a}.sum() % 8",
            f"t = rate({x})",
            f"m = ({i} + 1) % 5",
            f"w[{i} % 4] += {x} % 4",
            f"w = (w + 1) % 8; {a}[0] = w.sum() % 8",
            "v = (v + 1) % 4",
            f"{a}[1] = np.sum(v)",
            f"GAIN = {x} % 4",
            f"state.clock = {x} % 8; state.history.append(float(t))",
            f"box['t'] = {x} % 8 + 0.5",
            f"print({i}, {x})",
            f"{a}[2] = {self.pick('rng.integers', 'np.random.randint')}(8)",
            *[f"t = bump({x})", f"z = {x} % 8"] * self.has_closures,
        )

    def uncompilable(self):
        self.is_opaque = True
        i, x, (a, b) = self.integer(), self.real(), self.arrays()
        view = self.pick(a, a, a, f"{a}[1:5]", f"{a}[::-1]", "w", f"({a} + 1)")
        return self.pick(
            f"note({i}, {x})",
            f"note({view}, v)",
            f"t = measure({view})",
            f"{a}[{i} % 4] += measure({x}) + {b}[0]",
            f"{a} = ({a} + measure({b}) + same({b})) % 8",
            f"t = ({a}.sum() + (stir({a}) or {a}[0])) % 8",
            f"t = measure({a}) if {self.test()} else {x}",
            f"note([measure(y) for y in {a}[:2]])",
            f"t = (y := draw()) + {x} % 2; m = y % 5",
            f"{a}[draw()] = {x} % 8",
            f"{a}[3] = call(rng.integers, 8)",
            f"stir({view})",
            f"stir({view})",
            f"c = same({self.pick(a, f'{a}[::-1]')})",
            f"keep({view})",
            f"keep({a}); {a} += 1; peek()",
            f"keep({a}); {a} = ({a} + 1) % 8; poke()",
            "peek()",
            "poke()",
            f"c = kept({a})",
            "v = anything()",
            "t, v = measure(v), anything()",
            f"w = resized({self.pick(1, 9)})",
            f"retune(state, {a})",
            "refill(box)",
            "rebind_globals()",
            f"t = call(rate, {x})",
            f"fail({self.pick(7, 23)})",
            f"m = zlib.crc32({a}.tobytes()) % 5",
            f"print(json.dumps([int({i}), {view}.tolist()]))",
            f"c = pickle.loads(pickle.dumps({a}))",
            f"memoryview({a})[{self.pick(0, 3)}] = float({x})",
            f"(t,) = struct.unpack('d', struct.pack('d', {x}))",
            "note(v); del v; v = anything()",
            f"if {self.test()}: del v; note(); v = {x}",
            "note(locals()['t'], eval('m + k'))",
            *[f"t = call(bump, {x})", "rebind_cell(get)", "note(call(get))"]
            * 2
            * self.has_closures,
        )

    def jump(self):
        jumps = ["break", "continue"] * 2 * bool(self.counters)
        jump = self.pick(*jumps, "return t, c", "raise Halt(m)")
        test = self.pick(f"every({self.pick(2, 5)})", f"measure({self.real()}) > 5", self.test())
        return [f"if {test}:", *self.pick([], [f"    {self.uncompilable()}"]), f"    {jump}"]

    def loop(self, depth):
        i, trips = f"i{depth}", self.pick(3, 6, "k + 2", 3 if self.counters else 45)
        head = self.pick(
            *[[f"for {i} in range({trips}):"]] * 8,
            [f"{i} = 0", f"while {i} < {trips}:", f"    {i} += 1"],
            [f"{i} = 0", f"while {i} < {trips} and not every(11):", f"    {i} += 1"],
            [f"for {i} in stream({trips}):"],
            [f"for {i}, t in enumerate({self.arrays()[0]}):"],
            [f"for {i}, m in zip(range({trips}), stream(5)):"],
            [f"for {i} in tqdm(range({trips}), disable=True):"],
            [f"for {i} in counting({trips}, {self.arrays()[0]}):"],
        )
        self.counters.append(i)
        body = self.suite(depth + 1, self.pick(2, 2, 3))
        self.counters.pop()
        return head + body + (["else:", *self.suite(depth + 1)] if self.chance(0.1) else [])

    def guarded(self, depth):
        body = self.suite(depth + 1)
        if self.chance(0.7):
            failing = self.pick(*["fail(2)"] * 3, f"t = a[{self.integer()} * 3]")
            body = self.pick([*body, f"    {failing}"], [f"    {failing}", *body])
        if self.chance(0.35):
            scope = f"Scope({self.arrays()[0]}, {self.chance(0.8)}){self.pick('', ' as t')}"
            return [f"with {self.pick(scope, scope, 'np.errstate(all=None)')}:", *body]
        handler = self.pick(
            ["except (Halt, IndexError):"],
            ["except Halt as error:", "    m = error.args[0] % 5"],
        )
        clauses = self.pick(*[[handler]] * 3, [["finally:"]], [handler, ["else:"], ["finally:"]])
        return ["try:", *body, *(x for head in clauses for x in head + self.suite(depth + 1, 1))]

    def chance(self, probability):
        return self.random.random() < probability

    def statement(self, depth):
        if self.chance((0.4, 0.12, 0, 0)[depth]):
            return self.loop(depth)
        if depth < 3 and self.chance(0.15):
            otherwise = ["else:", *self.suite(depth + 1, 1)] if self.chance(0.3) else []
            return [f"if {self.test()}:", f"    {self.uncompilable()}", *otherwise]
        if depth < 2 and self.chance(0.1):
            return self.guarded(depth)
        if depth and self.chance(0.1):
            return self.jump()
        if self.calls and self.chance(0.3):
            call = self.pick(*self.calls).format(*self.arrays(), self.integer(), self.real())
            return [self.pick(call, f"t, c = {call}")]
        return [self.uncompilable() if self.chance(self.opacity) else self.compilable()]

    def suite(self, depth, count=2):
        return ["    " + line for _ in range(count) for line in self.statement(depth)]

    def function(self, head, body, result):
        start = ["global GAIN, FIELD", _LOCALS, *_CLOSURES * self.has_closures]
        return [head, *("    " + line for line in start), *body, f"    return {result}", ""]


@dataclass
class PartialCase(Case):
    """It runs under plain `jit`. Each side has its own globals, which last from call to call."""

    ignores_costs: bool = True  # Whether even a region too small to gain anything is compiled.

    def check(self, side=None):
        eager, compiled = self.function(), self.function()
        for function in eager, compiled:
            exec(compile(_SOURCELESS, "<no source>", "exec"), function.__globals__)
        jitted = tenfuse.jit(compiled)
        for make in self.calls:
            want, wanted_output = _observe(eager, eager.__globals__, make())
            with mock.patch.object(Region, "ignores_costs", self.ignores_costs):
                got, output = _observe(jitted, compiled.__globals__, make())
            for number, (line, wanted) in enumerate(zip(output, wanted_output)):
                assert line == wanted, f"line {number} of the output is {line}, not {wanted}"
            assert_agree(got, want)


def _observe(function, namespace, arguments):
    """The result with all that the call can change; and the lines printed, then how it ended."""
    np.random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result, ending = function(*arguments), "returned"
        except (namespace["Halt"], IndexError) as error:
            result, ending = None, "IndexError" if isinstance(error, IndexError) else repr(error)
    *data, rng = arguments
    variables = [namespace[name] for name in ("GAIN", "FIELD", "KEPT", "TICKS")]
    draws = np.random.random(), rng.random()
    return (result, (data, variables, draws)), [*printed.getvalue().splitlines(), ending]


def partial_case(random):
    lines, calls = [], []
    if (kind := random.choice([*[None] * 6, "helper", "method"])) is not None:
        writer, first = _Writer(random), "self, " * (kind == "method")
        body = writer.suite(random.choice([0, 1]))
        lines = writer.function(f"def step({first}{_PARAMETERS}):", body, "t, c")
        calls = ["step({}, {}, {}, {}, state, box, rng)"]
        if kind == "method":
            lines = ["class Model:", *(f"    {line}" for line in lines), "model = Model()", ""]
            calls = [f"model.{calls[0]}"]
        calls += [f"call({calls[0].replace('(', ', ')}"] * (random.random() < 0.3)
    writer = _Writer(random, calls)
    parts = [writer.loop(0), writer.statement(1)]
    if not writer.is_opaque:
        parts.append([writer.uncompilable()])
    parts += [[call.format("a", "c", "k", "t")] for call in calls[:1]]
    random.shuffle(parts)
    body = [f"    {line}" for part in parts for line in part]
    results = "m, t, v, w, c" + ", z" * writer.has_closures
    lines += writer.function(f"def program({_PARAMETERS}):", body, results)
    seed = random.randrange(2**32)

    def maker(call):
        def arguments():
            rng = np.random.default_rng([seed, call])
            a, b, u = rng.integers(0, 16, (3, 8)) / 2
            numbers = int(rng.integers(5)) if call == 2 else seed % 5, seed % 7 / 2
            return a.copy(), b.copy(), *numbers, State(u.copy(), 0.0, []), {"t": 1.0}, rng

        return arguments

    makers = [maker(call) for call in range(random.choice([1, 2, 2, 3]))]
    return PartialCase("\n".join([_START, *lines]), makers, ignores_costs=random.random() < 0.85)
