"""Random programs in which the path taken, or a run-time size, decides what shares memory."""

import re
from functools import partial

import numpy as np
from fuzz.cases import Case

# Each makes a matrix from the matrices X and Y. N is a length of 0 to 4 that is known at run time.
_MATRICES = """X; X.T; X.T; X + 1; X.T * 2; X.copy(); X[::-1]; X[:, ::2]; X[1:]; X[:N]; X[:, :N]
X[:N].T; X[:N, :N]; X[X.sum(1) > N]; np.ascontiguousarray(X); np.ascontiguousarray(X)
np.asfortranarray(X); X.reshape(X.shape[::-1]); X.ravel()[None]; X.ravel()[:, None]
X.reshape(1, X.size); X.ravel('F')[None]; X if N > 1 else Y; X.T if N > 2 else Y.T"""
_WRITES = """X += 1; X[...] = X * 2 % 11; X[:1] -= 3; X[:, -1:] = Y.sum() % 7; X.ravel()[:2] = 5
X.reshape(X.size)[1::2] += 2; np.ascontiguousarray(X)[:1] = 9; X[X > 6] = 0"""


def _statement(random, names, targets):
    if random.random() < 0.4:
        template, start = _WRITES, ""
    else:
        template, start = _MATRICES, f"{random.choice(targets)} = "
    code = random.choice(template.replace("\n", ";").split(";")).strip()
    for hole, options in ("X", names), ("Y", names), ("N", ["p[0]", "p[1]", "p[2]"]):
        code = re.sub(rf"\b{hole}\b", random.choice(options), code)
    return start + code


def _arguments(layouts, lengths):
    square = np.arange(16.0).reshape(4, 4) % 5 - 1
    makers = np.copy, np.asfortranarray, lambda x: np.stack([x, x], -1)[..., 0]
    return *(makers[layout](square) for layout in layouts), np.array(lengths)


def view_case(random):
    names, lines = ["a", "b"], []
    for serial in range(random.randint(2, 6)):
        if random.random() < 0.3:
            lines.append(random.choice(["if p[0] > 1:", "if p[1] < 2:", "for _ in range(p[2]):"]))
            lines += [
                "    " + _statement(random, names, names) for _ in range(random.randint(1, 2))
            ]
        else:
            lines.append(_statement(random, names + names[-1:], [f"t{serial}"]))
            names += [f"t{serial}"] * lines[-1].startswith(f"t{serial}")
    kept = random.sample(names, random.randint(1, 2))
    lines.append(f"return {', '.join(name + random.choice(['', '', ' + 0']) for name in kept)}")
    layouts = random.choices([0, 0, 1, 2], k=2)
    calls = [random.choices([0, 1, 1, 2, 3, 4], k=3) for _ in range(4)]
    source = "def program(a, b, p):\n" + "".join(f"    {line}\n" for line in lines)
    makers = [partial(_arguments, layouts, lengths) for lengths in calls]
    return Case(source, makers, joins_whole_views=True)
