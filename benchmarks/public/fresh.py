"""Functions that were kept back: none was compiled before the figure for them was taken."""

import numpy as np

from benchmarks.public.projects import Project, Suite

FRESH = Suite()
add = FRESH.add

# Statistical models.

NUMPY_ML = Project("ddbourgin/numpy-ml", "b0359af528", bare=("numpy_ml", "numpy_ml.utils"))


@add(NUMPY_ML, "numpy_ml.hmm.hmm", "MultinomialHMM.decode", "MultinomialHMM.log_likelihood")
def _(module, rng):
    transitions, emissions = rng.dirichlet(np.ones(5), 5), rng.dirichlet(np.ones(8), 5)
    model = module.MultinomialHMM(transitions, emissions, np.full(5, 0.2))
    return model, rng.integers(8, size=(1, 300))


@add(NUMPY_ML, "numpy_ml.gmm.gmm", "GMM.fit")
def _(module, rng):
    return module.GMM(C=3), rng.normal(size=(100, 2)) + 3 * rng.integers(3, size=(100, 1)), 8


@add(NUMPY_ML, "numpy_ml.factorization.factors", "NMF.fit")
def _(module, rng):
    return module.NMF(K=4, max_iter=30), rng.uniform(size=(60, 40))


# Nonlinear dynamics.

NOLDS = Project("CSchoel/nolds", "b91761c8da", bare=("nolds",))


@add(NOLDS, "nolds.measures", "lyap_e", "sampen")
def _(module, rng):
    return (rng.normal(size=500),)


@add(NOLDS, "nolds.measures", "hurst_rs")
def _(module, rng):
    return rng.normal(size=5000), None, "poly"


@add(NOLDS, "nolds.measures", "corr_dim")
def _(module, rng):
    return rng.normal(size=500), 2, 1, None, module.rowwise_euclidean, "poly"


# Reinforcement learning.

REINFORCEMENT = Project("ShangtongZhang/reinforcement-learning-an-introduction", "96bc203617")


@add(REINFORCEMENT, "chapter04.car_rental", "expected_return")
def _(module, rng):
    return [12, 7], 2, rng.uniform(400, 600, (21, 21)), False


@add(REINFORCEMENT, "chapter06.cliff_walking", "sarsa", "q_learning")
def _(module, rng):
    return (np.zeros((4, 12, 4)),)


# Finance.

FINANCE = Project("cantaro86/Financial-Models-Numerical-Methods", "585ed19462", "src", ("FMNM",))


@add(FINANCE, "FMNM.Solvers", "SOR2")
def _(module, rng):
    return rng.uniform(size=(60, 60)) + 60 * np.eye(60), rng.normal(size=60)


@add(FINANCE, "FMNM.Processes", "Heston_process.path")
def _(module, rng):
    return module.Heston_process(0.1, -0.3, 0.2, 0.04, 2.0), 100.0, 0.04, 10_000


@add(FINANCE, "FMNM.Processes", "GARCH.path")
def _(module, rng):
    return module.GARCH(), 10_000


# Imaging.

ABEL = Project("PyAbel/PyAbel", "f4459a7ce5", bare=("abel",))


@add(ABEL, "abel.hansenlaw", "hansenlaw_transform")
@add(ABEL, "abel.onion_bordas", "onion_bordas_transform")
def _(module, rng):
    return (rng.uniform(size=(101, 101)),)


# Graphics.

ROUGIER = Project("rougier/from-python-to-numpy", "8a5f0d9973", "code")


@add(ROUGIER, "boid_numpy", "Flock.run")
def _(module, rng):
    return (module.Flock(),)


@add(ROUGIER, "Bridson_sampling", "Bridson_sampling")
def _(module, rng):
    return 1.0, 1.0, 0.1


@add(ROUGIER, "maze_numpy", "build_maze")
def _(module, rng):
    return ((33, 33),)


@add(ROUGIER, "mandelbrot_numpy_2", "mandelbrot")
def _(module, rng):
    return -2.25, 0.75, -1.25, 1.25, 300, 250, 50
