"""Sparse products and solves."""

import numpy as np
import scipy.sparse as sp
from support.rule_samples import sample

WIDE = np.array([[2.0, 0, -1, 0], [0, 0, 0, 0], [1, 3, 0, 0.5]])
FIXED = {form: sp.csr_array(WIDE).asformat(form) for form in ("csr", "csc", "coo", "dia")}

SAMPLES = {
    **{form: sample(lambda x, a=a: a @ x, (4,)) for form, a in FIXED.items()},
    "reflected": sample(lambda x: x @ FIXED["csr"], (2, 3)),
}
