"""Random PyTorch programs, and a long hunt that prints the smallest form of each that fails.

PYTHONPATH=tests python -m fuzz.random_tensors FIRST_SEED COUNT [ROUTE ...]

A statement is a template with its holes filled at random, and is kept if eager PyTorch runs it.
Inputs are small multiples of a quarter, so the variables `x0, x1...` must match exactly. Those
named `y0, y1...` may round differently, and never reach an operator that would magnify that.
"""

import dataclasses
import gc
import itertools
import linecache
import logging
import math
import os
import re
import sys
import warnings
from random import Random

import torch
import torch.nn.functional as F
from fuzz.cases import Skipped
from support.torch_checks import TOLERANCES
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import tenfuse
from tenfuse.driver.pass_manager import VerifierError
from tenfuse.frontends.torch.tensors.exchange import to_tensor

ROUTES = ("static", "gradient", "dynamic", "build", "static", "gradient", "both", "dims")
FLOATS = ["float32"] * 5 + ["float64", "float16", "bfloat16"]
DTYPES = [*FLOATS, "int64", "int64", "int32", "int16", "int8", "uint8", "bool"]

# `A` and `B` are tensors, `D` is an axis of `A`, and `<a|b>` is a choice. The rest are in `HOLES`.
# Max pooling is never both padded and dilated: eager's gradient may then write out of bounds.
VIEWS = """
A[KEY] ; A[KEY] ; A[KEY] ; A.transpose(D, E) ; A.movedim(D, E) ; A.unsqueeze(D) ; A.squeeze(<D|>)
A.flatten(<|D|0, D>) ; A.reshape(<-1, 1|2, -1|-1, A.shape[D]|B.shape>) ; A.view(-1) ; A.mT
A.diagonal(INT, D, E) ; A.unfold(D, POS, POS) ; A.expand(POS, *A.shape) ; A.expand_as(B)
A.<chunk|split|tensor_split>(POS, D)[<0|-1>] ; A.unbind(D)[INT] ; A.narrow(D, INT, NAT)
A.contiguous(<|memory_format=torch.channels_last>) ; A.detach() ; A.unflatten(D, (<1|2|3>, -1))
A.clone(<|memory_format=torch.contiguous_format>) ; A.flip(D) ; A.roll(INT<, D|>)
A.repeat_interleave(POS<, D|>) ; A.tile(POS, POS) ; A.<tril|triu>(INT) ; A.rot90(INT, (D, E))
A.index_select(D, INDEX) ; A.gather(D, PLACES) ; A.movedim(D, 0)[INDEX<|, None|, ..., 0|[:, None]>]
A.transpose(D, 1)[<:|0|[0]|None, :>, INDEX] ; A[..., [0, -1]] ; A[[0, -1], ..., [[0], [-1]]]
F.pad(A, (INT, INT<|, INT, INT>)<|, value=NUM|, "reflect"|, "replicate"|, "circular">)
torch.<cat|stack>([A, <B|A|B, A>], D) ; A.diag_embed(INT) ; A[..., : A.shape[-1] // 2]
F.pixel_<shuffle|unshuffle>(A, 2) ; F.unfold(A, PAIR, PAIR, PADS, PAIR) ; A.take(INDEX)
"""
EXACT = """
A <+|-|*> <B|B|NUM> ; NUM <+|-|*> A ; torch.<add|sub>(A, B, alpha=INT) ; -A ; A * A.shape[D]
A <//|%> <2|-3|0.75|(B.abs() + 1)> ; A.fmod(<2|-1.5>) ; A / <2|-4> ; A ** <2|1|0>
A.div(<2|-3|B.abs() + 1>, rounding_mode=<"floor"|"trunc">) ; A.<eq|ne|lt|ge|gt|le>(<B|NUM|300>)
A.<abs|sign|floor|ceil|round|trunc|frac|relu|isnan|isfinite|logical_not|square>()
A.bitwise_<and|or|xor>(<B|INT|True>) ; ~A ; A.bitwise_<left|right>_shift(NAT)
torch.<maximum|minimum|fmax|fmin|logical_and|logical_xor>(A, B) ; A.nan_to_num(1, 2, -3)
A.clamp(<NUM|None>, <NUM|None>) ; A.clamp(<min|max>=B) ; torch.where(A.gt(0), <A|NUM>, <B|NUM>)
A.masked_fill(B.gt(0), NUM) ; A.nan_to_num().clamp(0, 100).to(DTYPE) ; A.to(FLOAT) ; A.bool()
A.<sum|amax|amin|any|all|nansum>(DIMS, KEEP) ; A.<sum|max|min|argmax|count_nonzero|median>()
A.<max|min|median|nanmedian>(D, KEEP)[0] ; A.<max|min>(D, KEEP)[1] ; A.<argmax|argmin>(D, KEEP)
A.sum(D, dtype=FLOAT) ; A.cumsum(D) ; A.<cummax|cummin>(D)[<0|1>] ; A.diff(dim=D)
A.sort(dim=D, descending=BOOL, stable=True)[<0|1>] ; A.detach().topk(POS, D, BOOL)[0]
A.scatter_add(D, PLACES, A) ; A.scatter(D, PLACES, NUM) ; A.index_fill(D, INDEX, NUM)
A.scatter_reduce(D, PLACES, A, <"sum"|"amax"|"amin">, include_self=BOOL)
A.index_add(D, INDEX, A.index_select(D, INDEX), alpha=INT) ; A.masked_scatter(A.gt(0), A.flip(D))
torch.<zeros|ones>_like(A<|, dtype=DTYPE>) ; torch.full_like(A, NUM) ; A.new_full((POS, 1), NUM)
torch.arange(<|INT, >A.shape[D]<|, dtype=FLOAT>) ; torch.tensor(<NUM|[NUM]>) ; F.one_hot(INDEX, 9)
F.<hardtanh|relu6|softshrink|hardshrink>(A) ; F.leaky_relu(A, 0.25) ; F.threshold(A, 0.5, NUM)
F.max_poolRANKd(A, PAIR, PAIR, <PADS, 1|0, PAIR>, BOOL<)|, True)[0]|, True)[1]>
F.adaptive_max_poolRANKd(A, PAIR) ; F.embedding(INDEX, A.transpose(D, 0)<|, padding_idx=0>)
F.interpolate(A, <PAIR|scale_factor=SCALE>, mode=<"nearest"|"nearest-exact">)
"""
WRITES = """
A[KEY] = <NUM|C> ; A[KEY] <+=|-=|*=> <NUM|C> ; A.<add_|sub_|mul_|copy_>(C) ; A.<add_|mul_>(NUM)
A.<zero_|neg_|abs_|relu_|tril_|floor_>() ; A.fill_(NUM) ; A.clamp_(<min|max>=NUM) ; A.cumsum_(D)
A[A.gt(0)] = NUM ; A.masked_fill_(C.gt(0), NUM) ; A.index_fill_(D, INDEX, NUM) ; A.add_(A)
A.copy_(A.<flip(D)|roll(1, D)|transpose(D, E).clone()>) ; A.scatter_add_(D, PLACES, A.clone())
A.movedim(D, 0)[INDEX] <=|+=> NUM ; A.index_add_(D, INDEX, A.index_select(D, INDEX))
torch.<add|mul|maximum>(A, C, out=A) ; torch.cumsum(C, D, out=A) ; A.addcmul_(C, C, value=INT)
A.sub_(A.<amax|sum>(D, True)) ; A.fill_diagonal_(NUM) ; A[1:] = A[:-1].clone()
"""
ROUNDED = """
A.<sin|tanh|sigmoid|erf|atan>() ; F.<gelu|silu|softplus|elu|mish|logsigmoid|softsign|selu>(A)
A / (B.abs() + 1) ; (A.abs() + 1).<log|sqrt|rsqrt|reciprocal>() ; A <*|+> <B|0.3> ; A.lerp(B, 0.3)
A.<mean|var|logsumexp>(DIMS, keepdim=BOOL) ; A.<softmax|log_softmax|logcumsumexp>(D)
torch.linalg.vector_norm(A, <2|3>, DIMS) ; A.tanh().<prod|cumprod>(D) ; F.glu(A, D)
A @ <B|A.mT|B.mT> ; F.linear(A, like(A, POS, A.shape[-1])<|, like(A, 1)>)
torch.einsum(<"...i,...i"|"i...,j...">, A, B) ; F.<mse|smooth_l1>_loss(A, A.flip(D), reduction=HOW)
F.layer_norm(A, A.shape[D:]<|, like(A, *A.shape[D:])|, None, like(A, *A.shape[D:])>, eps=0.1)
F.rms_norm(A, A.shape[D:], eps=0.1) ; F.group_norm(A, POS, CHANNELS, CHANNELS, 0.1)
F.batch_norm(A, like(A, A.shape[1]), like(A, A.shape[1]).abs(), CHANNELS, CHANNELS, BOOL, 0.3, 0.1)
F.instance_norm(A, weight=CHANNELS, eps=0.1) ; F.local_response_norm(A, POS)
F.convRANKd(A, like(A, POS, A.shape[1], KERNEL), None, PAIR, <PADS|"same">, PAIR)
F.convRANKd(A, like(A, POS * A.shape[1], 1, KERNEL), None, PAIR, PADS, PAIR, A.shape[1])
F.convRANKd(A, like(A, A.shape[1], A.shape[1], KERNEL), CHANNELS, 1, PADS).relu()
F.conv_transposeRANKd(A, like(A, A.shape[1], POS, KERNEL), None, PAIR, PADS, PADS, <1|2>, PAIR)
F.avg_poolRANKd(A, PAIR, PAIR, PADS, BOOL, BOOL) ; F.adaptive_avg_poolRANKd(A, PAIR)
F.interpolate(A, <PAIR|scale_factor=SCALE>, mode=SMOOTH, align_corners=BOOL<|, antialias=True>)
F.scaled_dot_product_attention(A, <A|A.flip(-2)>, A.cos()<|, is_causal=True|, MASK><|, scale=0.3>)
F.scaled_dot_product_attention(A, A[:, :1, 1:], A[:, :1, :-1], is_causal=BOOL, enable_gqa=True)
(A @ A.mT <* 0.5|/ 3|+ 0>).masked_fill(~MASK, <-1e4|-torch.inf>).softmax(-1) @ A
F.cross_entropy(A, PLACES.select(1, 0), ignore_index=NAT, reduction=HOW<|, label_smoothing=0.1>)
"""
SIZED_BY_DATA = "A[A.gt(0)] ; A.nonzero() ; A.masked_select(B.gt(0)) ; A.detach().unique()"
HOLES = {
    "INT": "<-2|-1|0|1|2|3>",
    "NAT": "<0|1|2>",
    "POS": "<1|2|2|3>",
    "NUM": "<INT|INT|0.5|-1.25|2.0|True>",
    "BOOL": "<True|False>",
    "KEEP": "keepdim=BOOL",
    "DIMS": "<D|D|(D, E)>",
    "DTYPE": f"torch.<{'|'.join(DTYPES)}>",
    "FLOAT": f"torch.<{'|'.join(FLOATS)}>",
    "KEY": "<PART|PART, PART|..., PART|PART, ..., PART|:, PART>",
    "PART": "<INT|INT:|:INT|::POS|NAT:INT|1::2|None|:|1:|:-1>",
    "INDEX": "(torch.arange(<1|3|4>) * POS % A.shape[D])",
    "PLACES": "(torch.arange(A.numel()).view(A.shape) * POS // 2 % A.shape[D])",
    "MASK": "like(A, <|A.shape[0], 1, >A.shape[-2], A.shape[-2]).gt(-0.6)",
    "CHANNELS": "<None|like(A, A.shape[1])>",
    "SCALE": "<2|0.5|1.5|1.0|1.7>",
    "HOW": '<"mean"|"sum"|"none">',
}
HEADER = """def like(x, *shape):
    steps = torch.arange(math.prod(shape)).view(shape) * 7 % 9 - 4
    return (steps / 4).to(x.dtype) + x.flatten()[:1].sum().clamp(-1, 1) / 4
"""
_serials = itertools.count()


@dataclasses.dataclass
class Program:
    """Each of `inputs` is an expression in the sizes `n` and `m`, which `sizes` lists by call."""

    route: str
    inputs: list[str]
    sizes: list[tuple[int, int]]
    lines: list[str]

    @property
    def source(self):
        given = [f"x{n}" for n in range(len(self.inputs))]
        made = re.findall(r"^([xy]\d+) = ", "\n".join(self.lines), re.MULTILINE)
        body = [*self.lines, f"return dict({', '.join(f'{x}={x}' for x in made)})"]
        return f"def program({', '.join(given)}):\n" + "".join(f"    {line}\n" for line in body)

    def __str__(self):
        inputs = "".join(f"x{n} = {text}\n" for n, text in enumerate(self.inputs))
        return f"# {self.route}, with (n, m) in {self.sizes}\n{inputs}{self.source}"

    def function(self):
        name, source = f"<tensors {next(_serials)}>", HEADER + self.source
        linecache.cache[name] = len(source), None, source.splitlines(True), name
        namespace = {"math": math, "torch": torch, "F": F, "__name__": __name__}
        exec(compile(source, name, "exec"), namespace)
        return namespace["program"]

    def arguments(self, n, m):
        """The inputs by name, and the tensors that need gradients."""
        generator, leaves = torch.Generator().manual_seed(0), []

        def data(shape, dtype, special=False):
            x = torch.randint(-8, 9, shape, generator=generator)
            if not dtype.is_floating_point:
                return x > 0 if dtype == torch.bool else x.to(dtype)
            x = x.to(dtype) / 4
            for old, new in {2: torch.inf, -2: -torch.inf, 1.75: torch.nan}.items():
                x[(x == old) & special] = new
            if self.route in ("gradient", "both"):
                leaves.append(x.requires_grad_())
            return x.clone()

        names, given = {"torch": torch, "data": data, "n": n, "m": m}, {}
        for position, text in enumerate(self.inputs):
            given[f"x{position}"] = eval(text, names, given)
        return given, leaves

    def outcome(self, function, sizes):
        """Results, inputs and gradients by name."""
        given, leaves = self.arguments(*sizes)
        found = given | dict(function(*given.values()))
        tracked = [x for x in found.values() if getattr(x, "requires_grad", False)]
        if tracked:
            loss = sum(
                (x * (torch.arange(x.numel()).view(x.shape) % 3 - 0.5)).sum() for x in tracked
            )
            slopes = torch.autograd.grad(loss, leaves, materialize_grads=True)
            found |= {f"gradient{n}": slope for n, slope in enumerate(slopes)}
        return found

    def compiled(self, backend):
        function = self.function()
        if self.route in ("build", "dims"):
            first, *others = (self.arguments(*sizes)[0].values() for sizes in self.sizes)
            return tenfuse.build(function, *map(_fake, first, *others))
        torch._dynamo.reset()
        settings = {"options": {"strict": True}} if backend == "tenfuse" else {}
        dynamic = self.route in ("dynamic", "both")
        return torch.compile(function, backend=backend, dynamic=dynamic, **settings)

    def check(self, backend="tenfuse"):
        wanted = [self.outcome(self.function(), sizes) for sizes in self.sizes]
        compiled = self.compiled(backend)
        for sizes, want in zip(self.sizes, wanted):
            got = self.outcome(compiled, sizes)
            _assert_same_values({name: to_tensor(x) for name, x in got.items()}, want)
            if self.route not in ("build", "dims"):
                _assert_same_memory(got, want)

    def failure(self, backend="tenfuse"):
        try:
            with warnings.catch_warnings(action="ignore"):
                self.check(backend)
        except tenfuse.UnsupportedError as error:
            return Skipped(f"refused: {error}")
        except (Exception, VerifierError) as error:
            return error
        return None

    def verdict(self):
        """What goes wrong, unless PyTorch's own tracing goes wrong without us."""
        error = self.failure()
        if error and not isinstance(error, Skipped) and self.route not in ("build", "dims"):
            theirs = self.failure("aot_eager" if self.route in ("gradient", "both") else "eager")
            if theirs or ("strides" in str(error) and self._is_mispredicted()):
                return Skipped(f"PyTorch's own: {theirs or error!r}")
        return error

    def _is_mispredicted(self):
        """Whether PyTorch's fake tensors get other strides than its real ones."""
        function, given = self.function(), self.arguments(*self.sizes[0])[0].values()
        with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True) as mode:
            predicted = function(*map(mode.from_tensor, given))
        real = function(*given)
        return any(
            not x._has_symbolic_sizes_strides and _strides(x) != _strides(real[name])
            for name, x in predicted.items()
        )

    def explained(self, refusal):
        place = re.search(r"<tensors \d+>:(\d+)", str(refusal))
        line = (HEADER + self.source).splitlines()[int(place[1]) - 1] if place else ""
        return f"{self.route}: {str(refusal)[:300]!r}{line}"

    def shrunk(self, error):
        """Without the statements that it can fail in the same way without."""
        program = self
        for width in (4, 1):
            for start in reversed(range(0, len(program.lines), width)):
                lines = program.lines[:start] + program.lines[start + width :]
                found = (smaller := dataclasses.replace(program, lines=lines)).failure()
                if type(found) is type(error) and str(found)[:12] == str(error)[:12]:
                    program, error = smaller, found
        return program, error


def _fake(*examples):
    """Axes whose lengths vary alike get one `Dim`."""
    shape = [
        tenfuse.Dim("d" + "_".join(map(str, each)), min(each), None if sum(each) % 3 else sum(each))
        if len(set(each)) > 1
        else each[0]
        for each in zip(*(x.shape for x in examples))
    ]
    return tenfuse.fake(shape, examples[0].dtype)


def _assert_same_values(got, want):
    floats = [x.dtype for x in want.values() if x.is_floating_point()]
    limit = max(
        (TOLERANCES[t.itemsize] * (8 if t == torch.bfloat16 else 1) for t in floats), default=0
    )
    for name, w in want.items():
        rtol = limit if name[0] != "x" and w.is_floating_point() else 0
        scale = max([1, *w.detach().nan_to_num(0, 0, 0).abs().flatten().tolist()]) if rtol else 0
        torch.testing.assert_close(
            got[name], w, rtol=rtol, atol=rtol * scale, equal_nan=True, msg=f"{name}: {{}}".format
        )


def _assert_same_memory(got, want):
    def facts(found):
        held = {name: x for name, x in found.items() if x.numel() and name[0] != "g"}
        for name, x in held.items():
            yield name, "strides", _strides(x)
            yield name, "needs a gradient", x.requires_grad
            yield name, "shares", [other for other in held if _shares(x, held[other])]

    for g, w in zip(facts(got), facts(want), strict=True):
        assert g == w, f"{g} for {w}"


def _strides(x):
    return [stride for stride, n in zip(x.stride(), x.shape) if n > 1]


def _shares(a, b):
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def _chosen(random, text):
    """With each hole and each choice filled in."""
    while found := re.search(rf"<([^<>]*)>|\b({'|'.join(HOLES)})\b", text):
        part = HOLES[found[2]] if found[2] else random.choice(found[1].split("|"))
        text = text[: found.start()] + part + text[found.end() :]
    return text


def _inputs(random, route):
    lengths = [*"nnmm12345", random.choice(["0", "8", "17", "33", "1", "2"])]
    shape = random.choices(lengths, k=random.choice([1, 2, 2, 3, 3, 4, 4, 4, 5]))
    has_gradients = route in ("gradient", "both")
    special, usual, inputs = not has_gradients and random.random() < 0.2, random.choice(FLOATS), []
    for position in range(random.randint(2, 3)):
        own = shape[random.choice([0, 0, random.randint(0, len(shape))]) :] if position else shape
        own = [n if random.random() < 0.85 else "1" for n in own]
        dtype = (
            usual if random.random() < 0.55 or has_gradients > position else random.choice(DTYPES)
        )
        text = f"data([{', '.join(own)}], torch.{dtype}{', True' * special})"
        layouts = ["", ""]
        if own and route not in ("build", "dims"):  # An engine's program sees packed arguments.
            layouts += [".transpose(0, -1).contiguous().transpose(0, -1)"]
            layouts += [".repeat_interleave(2, -1)[..., 1::2]"]
            layouts += [".movedim(1, -1).contiguous().movedim(-1, 1)"] * 2 * (len(own) > 2)
        if position and route not in ("build", "dims") and random.random() < 0.2:
            inputs.append(
                _chosen(random, "x0<|[1:]|[..., ::2]|.transpose(0, -1)|[:1].expand_as(x0)>")
            )
        else:
            inputs.append(text + random.choice(layouts))
    return inputs


def _statement(random, route, known):
    families = [VIEWS, VIEWS, EXACT, EXACT, EXACT, WRITES, WRITES, ROUNDED, ROUNDED, ROUNDED]
    family = SIZED_BY_DATA if random.random() < 0.02 else random.choice(families)
    names = [x for x in known if x[0] == "x" or (x[0] == "y" and family in (VIEWS, ROUNDED))]
    a, b = random.choice(names), random.choice(names)
    ndim, rank = max(known[a].ndim, 1), max(known[a].ndim - 2, 1)
    text = random.choice(re.split(r" ; |\n", family.strip()))
    for hole, filling in {
        "RANK": str(rank),
        "KERNEL": "POS, " * rank,
        "PAIR": f"({'<1|1|2|2|3>, ' * rank})",
        "PADS": f"({'<0|0|1>, ' * rank})",
        "SMOOTH": {1: '"linear"', 2: '<"bilinear"|"bicubic">'}.get(rank, '"trilinear"'),
    }.items():
        text = text.replace(hole, filling)
    axes = {hole: str(random.randrange(-ndim, ndim)) for hole in "DE"}
    # Eager's result is undefined if a write overlaps what it reads, or overlaps itself.
    operands = {"A": a, "B": b, "C": f"{b}.clone()" if _shares(known[a], known[b]) else b}
    text = re.sub(r"\b[A-E]\b", lambda hole: (operands | axes)[hole[0]], _chosen(random, text))
    if re.search("attention|bicubic|gelu", text) and not known[a].isfinite().all():
        return "pass"  # Eager's own kernels disagree on NaN and infinity.
    if family is WRITES:
        places = torch.arange(known[a].untyped_storage().nbytes() + 1)
        places = places.as_strided(known[a].shape, known[a].stride())
        return text if places.unique().numel() == places.numel() else "pass"
    is_rounded = family is ROUNDED or re.search(r"\by\d", text)
    return f"{'y' if is_rounded else 'x'}{len(known)} = {text}"


def random_program(seed, routes=ROUTES):
    random, route = Random(seed), routes[seed % len(routes)]
    sizes = [(random.randint(2, 7), random.randint(2, 9))]
    if route in ("dynamic", "both", "dims"):
        sizes.append((sizes[0][0] + random.randint(1, 3), sizes[0][1] + random.randint(0, 2)))
    program, length = Program(route, _inputs(random, route), sizes, []), random.randint(4, 14)
    known = program.arguments(*sizes[0])[0]
    for _ in range(8 * length):
        longer = dataclasses.replace(
            program, lines=[*program.lines, _statement(random, route, known)]
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                found = [longer.outcome(longer.function(), each) for each in sizes]
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError, ZeroDivisionError):
            continue
        is_tame = all(x.numel() < 20_000 for x in found[-1].values())
        is_tame &= all(x.isfinite().all() for name, x in found[0].items() if name[0] == "g")
        is_tame &= all(x.shape == found[0][name].shape for name, x in known.items())  # By `out=`.
        if "antialias" in longer.lines[-1]:  # Eager is wrong where the result is one pixel wide.
            is_tame &= all(each[f"y{len(known)}"].shape[-1] > 1 for each in found)
        if is_tame:
            program, known = longer, {name: x for name, x in found[0].items() if name[0] != "g"}
        if len(program.lines) == length:
            break
    return program


def main(first, count, *routes):
    os.environ.setdefault("TENFUSE_PASSES", "verify")
    logging.disable(logging.CRITICAL)
    gc.freeze()
    gc.set_threshold(50_000)
    verdicts = {"agree": 0, "skipped": 0, "FAILED": 0}
    for seed in range(int(first), int(first) + int(count)):
        program = random_program(seed, routes or ROUTES)
        error = program.verdict()
        verdict = "skipped" if isinstance(error, Skipped) else "FAILED" if error else "agree"
        verdicts[verdict] += 1
        if verdict == "skipped":
            print(f"skipped {seed}: {program.explained(error)}", flush=True)
        elif error:
            program, error = program.shrunk(error)
            print(
                f"FAILED {seed}\n{program}{type(error).__name__}: {str(error)[:500]}\n", flush=True
            )
    print(verdicts)
    return bool(verdicts["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
