"""Random programs of SciPy calls whose results, layouts and writes no sample could settle."""

import numpy as np
from fuzz.observed import ObservedCase

_START = """from scipy import fft, linalg, ndimage, signal, special, stats
from scipy.linalg import blas, lapack

def program(a, b, u, v, height):
    found, t = [], 0.0
"""
_LAYOUTS = [np.copy, np.copy, np.asfortranarray, np.asfortranarray, lambda x: x[::-1].copy()[::-1]]
_LAYOUTS += [lambda x: np.repeat(x, 2, axis=-1)[..., ::2]]


def _statement(random):
    def pick(*options):
        return random.choice(options)

    (a, b), (u, v) = random.sample("ab", 2), random.sample("uv", 2)
    matrix = pick(a, a, f"{a}.T", f"{a}.copy()", f"{a}.copy(order='F')", f"({a} + 1)")
    vector = pick(u, u, f"{u}[::-1]", f"{a}[1]", f"{a}[:, 2]", f"{u}.copy()")
    flag, dominant = (
        pick(True, True, False),
        f"{a} += 4 * len({a}) * np.eye(len({a})) * abs({a}).max()",
    )
    limit = pick("height=height", "height=3.0", "prominence=6", "distance=3")
    peaks = f"signal.find_peaks({vector}, {limit})"
    return pick(
        f"found.append({peaks})",
        f"t += len({peaks}[0])",
        f"{v}[{peaks}[0]] = 0.0",
        f"t += {v}[{peaks}[0]].sum()",
        f"if len({peaks}[0]) > 2: {v} += 1",
        f"found.append(signal.argrelmax({vector}, order={pick(1, 3)})[0])",
        f"t += linalg.null_space({matrix}[:3] * ({v}[:3, None] > 0)).shape[1]",
        f"t += linalg.orth(np.outer({u}, {v})).shape[1]",
        f"found.append(linalg.sqrtm(np.diag({u}[:3] + height + 0.1)))",
        f"t += np.iscomplexobj(linalg.logm(np.diag({u}[:3] + 4.25)))",
        f"t += np.linalg.eigvals({matrix}[:2, :2] + np.diag([height * 99, 0])).itemsize",
        f"found.append(stats.mode({vector}.round())[0])",
        f"t += ndimage.label({matrix} > height, output=labels)\n    t += labels.max()",
        f"t += ndimage.label({matrix} > height)[1]",
        f"ndimage.label({matrix} > height, None, labels)\n    found.append(labels.copy())",
        f"ndimage.convolve(({matrix} > 0).astype(int), np.ones((3, 3), int), output=labels)",
        f"ndimage.maximum_filter({matrix}, 3, output={pick(b, a, f'{b}.T')})",
        f"{b} = ndimage.minimum_filter({matrix}, 2, output={pick(b, None)})",
        f"ndimage.correlate1d({vector}, [1, -1], output={pick(v, f'{b}[0]', f'{b}[:, 1]')})",
        f"ndimage.binary_dilation({a} > height, output=labels)",
        f"{b} = special.{pick('erf', 'expit', 'j0')}({matrix})",
        f"{b} = special.gammaln(abs({matrix}) + 1)",
        f"special.erf({matrix}, {pick('out=', '')}{b})",
        f"special.expit({vector}, out={v})",
        f"{b} = special.softmax({matrix}, axis={pick(0, 1)})",
        f"{dominant}\n    {b} = linalg.inv({matrix}, overwrite_a={flag})",
        f"{dominant}\n    {v} = linalg.solve({matrix}, {v}, False, {flag}, {flag})",
        f"{dominant}\n    {b} = linalg.lu_factor({matrix}, {flag})[0]",
        f"{dominant}\n    {b} = linalg.cholesky({matrix}, overwrite_a={flag})",
        f"{dominant}\n    {v} = linalg.solve_triangular({matrix}, {v}, overwrite_b={flag})",
        f"{dominant}\n    {b} = np.linalg.{pick('inv', 'cholesky')}({matrix})",
        f"{dominant}\n    {b} = lapack.dgetrf({matrix}, overwrite_a={flag})[0]",
        f"{v} = blas.daxpy({vector}, {v}, a=height)",
        f"blas.dscal(2.0, {vector})",
        f"{b} = blas.dger(0.5, {u}, {v}, a={matrix}, overwrite_a={flag})",
        f"{v} = fft.dct({vector}, overwrite_x={flag})",
        f"{b} = signal.detrend({matrix}, overwrite_data={flag})",
        f"{v} = signal.fftconvolve({vector}, [1, 2, 1], mode='same')",
        f"{b} = signal.lfilter([1, 1], [2, 1], {matrix}, axis={pick(0, 1)})",
        *[f"{a}.ravel(order={pick('C', 'F', 'K')!r})[::5] = 1.0"] * 4,
        *[f"{a}.reshape(-1)[1::3] += 1.0", f"{u}[1:] += 1.0"] * 2,
    )


def call_case(random):
    lines = ["labels = np.zeros(a.shape, np.int32)"]
    for _ in range(random.choice([1, 2, 2, 3])):
        statement = _statement(random)
        in_loop = random.random() < 0.15 and "\n" not in statement and "found" not in statement
        lines.append(f"for _ in range(5):\n        {statement}" if in_loop else statement)
    length, seed = random.choice([4, 9, 63, 64, 65, 100]), random.randrange(2**32)
    layouts = [random.choice(_LAYOUTS) for _ in range(4)]

    def maker(call):
        def arguments():
            rng = np.random.default_rng([seed, call])
            arrays = [rng.integers(-8, 9, (length,) * rank) / 2 for rank in (2, 2, 1, 1)]
            return *(lay_out(x) for lay_out, x in zip(layouts, arrays)), float(call + 1)

        return arguments

    body = "".join(f"    {line}\n" for line in lines)
    return ObservedCase(
        f"{_START}{body}    return a, b, u, v, labels, found, t\n", [*map(maker, range(3))], 1e-9
    )
