"""Random NumPy programs over every dtype, with views, overlapping writes and special values.

Each statement is tried on real arrays as it is written, and kept if NumPy defines its result. What
may round differently is only returned, so everything else must agree exactly.
"""

import copy
import re
import warnings

import numpy as np
from fuzz.cases import Case

DTYPES = (
    ["f8"] * 6
    + ["f4"] * 3
    + ["i8"] * 3
    + [*["f2", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?", "?", "c16", "c8"]]
)
LENGTHS = [0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 9, 16, 17, 33]
_LARGEST = 20_000
_INVALID = ValueError, TypeError, IndexError, ArithmeticError, SyntaxError, AttributeError, Warning

# In a template, A is an array; B and C fit its shape, as do the mask M and the number S; I holds
# indices of its first axis; X is an axis, Y any axes, K a key, D a dtype and N a small integer.
_OPERATORS = [
    "+",
    "-",
    "*",
    "/",
    "//",
    "%",
    "&",
    "|",
    "^",
    "<<",
    ">>",
    "<",
    "<=",
    "==",
    "!=",
    "+",
    "-",
    "*",
]
_UNARY = """abs negative sign square sqrt floor ceil rint trunc isnan isinf isfinite logical_not
invert conj real imag nan_to_num ravel squeeze transpose flip copy ascontiguousarray asfortranarray
atleast_2d tril triu diag diagonal zeros_like ones_like flatnonzero argwhere"""
_EXACT = [
    *(f"A {operator} {other}" for operator in _OPERATORS for other in "BS"),
    *(f"np.{name}(A)" for name in _UNARY.split()),
    *"""A[K]; A[K]; A[K]; A[K]; A[K]; A.T; A.reshape(-1); A.reshape(A.shape[::-1]); S - A; A ** 2
    A.reshape(-1, 2); A.flatten('F'); A.astype(D); A.astype(D); np.where(M, A, B); np.where(M, S, A)
    A[M]; A[I]; A[I, ...]; A[I, I % 2]; A[:, I % 2]; A[I[:, None]]; A.take(I, 0); A.flat[::2]
    np.roll(A, N, X); np.roll(A, N); np.flip(A, X); np.repeat(A, 2, X); np.tile(A, 2); np.diff(A)
    np.concatenate([A, B], X); np.stack([A, B], X); np.hstack([A, A]); np.moveaxis(A, X, 0)
    np.pad(A, 1); np.pad(A, (N, 1), 'edge'); np.pad(A, 2, 'wrap'); np.pad(A, (1, N), 'reflect')
    np.pad(A, N, 'symmetric'); np.broadcast_to(A, (2, *A.shape)); np.expand_dims(A, X); np.rot90(A)
    A.any(Y); A.all(Y); A.argmax(X); A.argmin(); np.count_nonzero(A); np.argsort(A, X, 'stable')
    np.fmod(A, B); np.logical_xor(A, B); np.divmod(A, B)[1]; np.nonzero(A)[-1]; np.outer(A, B)
    np.delete(A, N, X); np.insert(A, N, S, X); np.array_split(A, 2, X)[1]; np.resize(A, (N, 3))
    A + np.arange(A.shape[-1]); np.full(A.shape, S); np.isin(A, B); np.select([M, A > 0], [A, B])
    np.lib.stride_tricks.sliding_window_view(A, 2, X); np.bitwise_xor.reduce(A, X); np.kron(A, B)
    np.subtract.outer(A, I); np.compress(M.ravel(), A); np.bincount(I % 5); A[M].size + A
    np.searchsorted(np.sort(A, None), B); A[: M.sum() % 4]; np.append(A, B); np.add(A, B, dtype=D)
    np.einsum('ii->i', A); np.take_along_axis(A, A.argsort(X, 'stable'), X)""".replace(
        "\n", ";"
    ).split(";"),
]
# Exact, but for which of two zeros they choose.
_CHOOSING = """np.maximum(A, B); np.minimum(A, S); np.fmax(A, B); np.clip(A, -1, 2); A.max(Y)
A.min(Y, keepdims=True); np.sort(A, X); np.maximum.accumulate(A, X); np.unique(A); np.ptp(A, X)
A[M].max(); A.min(where=M, initial=1); np.median(A, X); np.nanmax(A, X)"""
# Exact if no partial sum rounds.
_SUMS = """A.sum(Y); A.sum(Y); A.sum(X, keepdims=True); A.cumsum(X); A.cumsum(); A @ B.T; A.T @ A
A @ A; A[M].sum(); (A * B)[M].sum(); (A[M] * B[M]).sum(); A.sum(where=M); np.trace(A); np.dot(A, B)
np.einsum('...i,...i', A, B); np.tensordot(A, A, (0, 0)); np.nansum(A, X); np.convolve(A, B)
A[M].any(); A[I].sum(0); A[M].cumsum()"""
_ROUNDED = """np.exp(A); np.tanh(A); np.sin(A); np.log1p(abs(A)); np.arctan2(A, B); np.hypot(A, B)
A.mean(Y); A.std(X); A.var(); A[M].mean(); np.linalg.norm(A); abs(A) ** 0.7; np.logaddexp(A, B)
np.gradient(A, axis=X); np.percentile(A, 30); np.cbrt(A); np.average(A, X); A[M].std()"""
# Not `negative` with `out`: NumPy 2.4 gets that wrong itself, at a stride of 64 bytes.
_WRITES = """A[...] = B; A[...] = B; A[...] = S; A[...] += B; A[...] -= B; A[...] *= S; A[...] ^= B
A[K] = S; A[K] += S; A[M] = S; A[M] = B[M]; A[M] += B[M]; A[M] *= 2; A[I] = S; A[I] = B[I[::-1]]
A[I] += 1; np.add.at(A, I, 1); np.add(B, C, out=A); np.conjugate(B, out=A, where=M); A.fill(N)
np.copyto(A, B, where=M); np.fill_diagonal(A, S); A[1:] = A[:-1]; A[:-1] += A[1:]; A[:] = A[::-1]
A[...] = A.T; A[0], A[-1] = A[-1], A[0]; A[...] = np.roll(A, 1, X); np.putmask(A, M, B)
A[1:-1] = A[2:] - A[:-2]; A.flat[::3] = S; A[...] = np.where(M, B, C); A.real[...] = B"""


def _listed(templates):
    return [template.strip() for template in templates.replace("\n", ";").split(";")]


class _Writer:
    def __init__(self, random):
        self.random, self.lines, self.near = random, [], []
        rank = random.choice([1, 1, 2, 2, 2, 3, 4])
        lengths = random.choices(LENGTHS if rank < 3 else LENGTHS[:-3], k=2)
        lengths[0] += random.choice([0, 0, 0, 60]) * (rank < 3)
        self.shape = tuple(random.choices(lengths, k=rank))
        dtypes = random.choices(DTYPES, k=2)
        self.recipes = [(random.choice(dtypes), random.randrange(8)) for _ in "abc"]
        self.seed, self.k = random.randrange(2**32), random.randint(1, 3)
        self.special, self.aliased = random.random() < 0.3, random.random() < 0.15
        self.state = self.run([])

    def arguments(self, k=None):
        rng, arrays = np.random.default_rng(self.seed), []
        for dtype, layout in self.recipes:
            data = rng.integers(-8, 9, (2, *self.shape))
            array = (data[0] + 1j * data[1] if dtype[0] == "c" else data[0]).astype(dtype)
            if dtype == "?":
                array = data[0] > 0
            elif dtype[0] == "f":
                array /= 2
            if self.special and dtype[0] in "fiu":
                info = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
                edges = [np.nan, np.inf, -np.inf, -0.0, info.tiny] if dtype[0] == "f" else []
                odd = rng.choice(np.array([*edges, info.min, info.max], dtype), self.shape)
                array = np.where(rng.random(self.shape) < 0.15, odd, array)
            gapped = np.stack([array] * 3, -1)[..., 1]
            arrays.append([np.asfortranarray(array), np.flip(array), gapped, *[array] * 5][layout])
        if self.aliased:
            arrays[2] = arrays[0][::-1]
        return *arrays, self.k if k is None else k

    def run(self, lines):
        state = {"np": np, **dict(zip("abck", self.arguments()))}
        with warnings.catch_warnings(action="ignore"):
            warnings.filterwarnings("error", "invalid value encountered in cast")  # Undefined.
            exec("\n".join(lines), state)
        return state

    def value(self, code):
        with warnings.catch_warnings(action="ignore"):
            return eval(code, self.state)

    def names(self):
        arrays = (n for n, x in self.state.items() if isinstance(x, np.ndarray | np.generic))
        return [name for name in arrays if name not in self.near]

    def integer(self, low, high):
        value = self.random.randint(low, high)
        return self.random.choice([str(value)] * 4 + [f"k + {value - self.k}"])

    def key(self, shape):
        entries = []
        for n in shape[: self.random.randint(1, max(len(shape), 1))]:
            ends = [self.random.choice(["", "", self.integer(-n - 1, n + 1)]) for _ in "ab"]
            step = self.random.choice(["", "", "", "-1", "2", "-2", "3"])
            options = [":".join([*ends, step])] * 4 + ["1:", ":-1", ":", "None, :"]
            entries.append(self.random.choice(options + [self.integer(-n, max(n - 1, 0))] * 2))
        return ", ".join(entries) or "..."

    def array(self):
        names = self.names()
        name = self.random.choice(names + names[-2:])
        viewed = self.state[name].ndim and self.random.random() < 0.35
        return f"{name}[{self.key(self.state[name].shape)}]" if viewed else name

    def fitting(self, shape, fallback):
        """An array that broadcasts to `shape`, and most often has it."""
        for name in self.random.sample(self.names(), len(self.names())):
            own, keys = self.state[name].shape, []
            if own and len(own) <= len(shape) and min(np.subtract(own, shape[-len(own) :])) >= 0:
                for have, want in zip(own, shape[-len(own) :]):
                    want = min(want, 1) if self.random.random() < 0.08 else want
                    start = self.random.randint(0, have - want)
                    keys.append(":" if want == have else f"{start}:{start + want}")
                return f"{name}[{', '.join(keys)}]" + "[::-1]" * (self.random.random() < 0.15)
        return fallback

    def filled(self, template):
        """The statement, and the arrays that it reads."""
        a, choice = self.array(), self.random.choice
        shape = self.value(a).shape
        axes = [*range(-1, len(shape))]
        length = shape[0] if shape else 1
        holes = {"A": a, "B": self.fitting(shape, a), "C": self.fitting(shape, a)}
        holes |= {
            "M": f"({choice([a, holes['C']])} {choice(['>', '<=', '!='])} {choice('0129')})",
            "S": choice(["2", "3", "0", "(-1)", "0.5", "1.0", "(-2.5)", "True", "k", "np.int8(3)"]),
            "I": f"np.array({self.random.choices(range(-length, length + (not length)), k=3)})",
            "X": choice(axes),
            "Y": choice([*axes, None, None, (0, -1)]),
            "K": self.key(shape),
            "D": repr(choice(DTYPES)),
            "N": f"({self.integer(0, 3)})",
        }
        code = re.sub(r"(?<![.'])\b[A-Z]\b", lambda hole: str(holes[hole[0]]), template)
        return code, [self.value(holes[hole]) for hole in "ABC" if hole in template]

    def definition(self, name):
        pools = [_EXACT] * 6 + [_listed(text) for text in (_CHOOSING, _SUMS, _SUMS, _ROUNDED)]
        template = self.random.choice(self.random.choice(pools)).strip()
        code, operands = self.filled(template)
        if max(x.size for x in operands) > 600 and re.search("outer|kron|isin|dot|@", template):
            raise ValueError("too large")
        if "'ii" in template and len(set(operands[0].shape)) > 1:
            raise ValueError("with no rows, NumPy's diagonal would lie outside the array")
        result = self.value(code)
        is_tame = all(map(_is_tame, operands))
        is_complex = any(x.dtype.kind == "c" for x in operands)
        if np.size(result) > _LARGEST or not isinstance(result, np.ndarray | np.generic):
            raise ValueError("no array of modest size")
        if "isin(" in template and np.any(result != _is_among(*operands)):
            raise ValueError("NumPy takes two integers that round to one float for a match")
        if "astype" in template or "dtype=" in template:
            _require_defined_cast(operands, result.dtype)
        rounds = template in _listed(_ROUNDED)
        rounds |= is_complex and bool(re.search(r"@|abs|sqrt|sign", template))
        if template in _listed(_SUMS) and result.dtype.kind in "fc":
            is_ordered = "cum" in template  # A running total has but one order.
            rounds |= not is_ordered and (not is_tame or result.dtype != np.float64)
        if rounds and not is_tame and (is_complex or not all(map(_is_moderate, operands))):
            raise ValueError("the order of overflows would matter")
        has_minus_zero = any(map(_has_minus_zero, [*operands, result]))
        if rounds or (has_minus_zero and template in _listed(f"{_CHOOSING};{_SUMS}")):
            self.near.append(name)
        return [f"{name} = {code}"]

    def write(self):
        template = self.random.choice(_listed(_WRITES))
        code, operands = self.filled(template)
        if not (isinstance(operands[0], np.ndarray) and operands[0].flags.writeable):
            raise TypeError("it cannot be written")
        promoted = [x.astype(np.result_type(*operands)) for x in operands if "np.where" in template]
        _require_defined_cast([*operands, *promoted], operands[0].dtype)
        if operands[0].dtype.kind == "u" and "S" in template and "-2.5" in code:
            raise ValueError("a negative float has no unsigned value")
        return [code]

    def block(self):
        """Writes in a loop or a branch."""
        test, _ = self.filled("M.any()")
        head = self.random.choice(["for _ in range(5):", "for _ in range(k):", f"if {test}:"])
        lines = [line for _ in range(self.random.randint(1, 2)) for line in self.write()]
        if len({self.state[name].dtype.kind in "fc" for name in self.names()}) > 1:
            lines = [line for line in lines if not re.search(r"(\] =|copyto|putmask) ", line)]
        self.run(self.lines + lines)  # They must be valid even if they never run.
        return [head, *(f"    {line}" for line in lines)]

    def case(self):
        for serial in range(self.random.randint(2, 9)):
            for _ in range(6):
                near = copy.copy(self.near)
                try:
                    kinds = [lambda: self.definition(f"t{serial}")] * 6 + [self.write] * 3  # noqa: B023
                    lines = self.random.choice([*kinds, self.block])()
                    self.state = self.run(self.lines + lines)
                except _INVALID:
                    self.near = near
                else:
                    self.lines += lines
                    break
        made = [name for name in self.names() if name not in "abc"]
        kept = self.random.sample(made, min(len(made), 2)) + made[-1:]
        result = f"return {{'exact': [{', '.join(kept)}], 'near': [{', '.join(self.near)}]}}"
        body = "".join(f"    {line}\n" for line in [*self.lines, result])
        return Case(f"def program(a, b, c, k):\n{body}", [self.arguments])


def _is_among(items, others):
    return (items[..., None] == others.ravel()).any(-1)


def _is_tame(array):
    """Whether sums of products of such numbers are exact in float64."""
    array = np.asarray(array, complex)
    return bool(np.all(abs(array) < 2**10) and np.all(np.round(array * 16) == array * 16))


def _has_minus_zero(array):
    array = np.asarray(array)
    return array.dtype.kind in "fc" and np.signbit(array.real[array == 0]).any()


def _is_moderate(array):
    array = np.asarray(array, float)
    return bool(np.all(abs(array[np.isfinite(array)]) < 100))


def _require_defined_cast(arrays, dtype):
    for array in arrays:
        if dtype.kind in "iu" and array.dtype.kind in "fc":
            info, parts = np.iinfo(dtype), np.asarray(array.real, float)
            if not np.all((parts >= info.min / 2) & (parts <= info.max / 2)):
                raise ValueError("a float out of range has no integer value")


def array_case(random):
    return _Writer(random).case()
