"""Losses that scientists fit. They were listed before any was differentiated, and none leaves.

Each entry makes data, and returns a function of the parameters and a point to evaluate it at. That
function only hands the parameters to the project's code, and at most sums squares of residuals.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.spatial

from benchmarks.public.chosen import (
    FILTERPY,
    LIQUIDS,
    MOTION,
    ROBOTICS,
    blobs,
    charges,
    lattice,
    track,
)
from benchmarks.public.fresh import FINANCE, NUMPY_ML
from benchmarks.public.projects import Maker, Project


@dataclass(frozen=True)
class Loss:
    project: Project | None  # None for an installed package.
    module: str
    make: Maker


LOSSES: dict[str, Loss] = {}


def add(project: Project | None, module: str) -> Callable[[Maker], Maker]:
    def register(make: Maker) -> Maker:
        LOSSES[make.__name__] = Loss(project, module, make)
        return make

    return register


# Machine learning.


@add(None, "sklearn.gaussian_process")
def gaussian_process(module, rng):
    x = rng.uniform(0, 5, (100, 3))
    y = np.sin(x).sum(axis=1) + rng.normal(0, 0.1, len(x))
    kernel = 1.0 * module.kernels.RBF(np.ones(3)) + module.kernels.WhiteKernel(0.1)
    model = module.GaussianProcessRegressor(kernel, optimizer=None).fit(x, y)
    return partial(model.log_marginal_likelihood, clone_kernel=False), kernel.theta


@add(None, "sklearn.manifold._t_sne")
def t_sne(module, rng):
    points = blobs(rng, 200, 5)[0]
    affinities = np.exp(-scipy.spatial.distance.pdist(points, "sqeuclidean") / 4)
    affinities /= 2 * affinities.sum()
    return lambda y: module._kl_divergence(y, affinities, 1, 200, 2)[0], rng.normal(size=400)


@add(NUMPY_ML, "numpy_ml.hmm.hmm")
def hidden_markov(module, rng):
    emissions, symbols = rng.dirichlet(np.ones(8), 5), rng.integers(8, size=(1, 300))

    def loss(transitions):
        model = module.MultinomialHMM(transitions, emissions, np.full(5, 0.2))
        return model.log_likelihood(symbols)

    return loss, rng.dirichlet(np.full(5, 5.0), 5)


@add(NUMPY_ML, "numpy_ml.gmm.gmm")
def gaussian_mixture(module, rng):
    points, model = blobs(rng, 150, 3)[0], module.GMM(C=3, seed=1)
    model.parameters.update(pi=np.full(3, 1 / 3), Q=rng.dirichlet(np.ones(3), 150))

    def loss(p):
        model.parameters["mu"], model.parameters["sigma"] = p[:, 0], p[:, 1:]
        return model.likelihood_lower_bound(points)

    return loss, np.hstack([3 * np.eye(3)[:, None], np.tile(np.eye(3) + 0.2, (3, 1, 1))])


# Statistics and time series.


@add(None, "statsmodels.duration.hazard_regression")
def proportional_hazards(module, rng):
    x = rng.normal(size=(400, 5))
    days = np.ceil(rng.exponential(30 * np.exp(-0.5 * x[:, 0])))
    model = module.PHReg(days, x, status=rng.random(400) < 0.8, ties="efron")
    return model.loglike, rng.normal(0, 0.2, 5)


@add(None, "statsmodels.discrete.discrete_model")
def negative_binomial(module, rng):
    model = module.NegativeBinomial(rng.negative_binomial(3, 0.4, 2000), rng.normal(size=(2000, 6)))
    return model.loglike, rng.uniform(0.1, 0.4, 7)


@add(FILTERPY, "filterpy.kalman")
def kalman_filter(module, rng):
    positions = track(rng, 200)

    def loss(variances):
        tracker, total = module.KalmanFilter(dim_x=4, dim_z=2), 0.0
        tracker.F, tracker.H = MOTION, np.eye(2, 4)
        tracker.Q, tracker.R = np.diag(variances[:4]), np.diag(variances[4:])
        for z in positions:
            tracker.predict()
            tracker.update(z)
            total += tracker.log_likelihood
        return total

    return loss, rng.uniform(0.5, 1, 6)


# Finance.

ARCH = Project("bashtage/arch", "543f44cf7c", bare=("arch", "arch.univariate"))


@add(ARCH, "arch.univariate.recursions_python")
def garch(module, rng):
    errors = importlib.import_module("arch.univariate.distribution").StudentsT()
    returns, bounds = rng.standard_t(6, 2000), np.tile([1e-6, 1e6], (2000, 1))

    def loss(p):
        residuals, variances = returns - p[0], np.zeros(2000)
        module.garch_recursion(
            p[1:5], residuals**2, np.sign(residuals), variances, 1, 1, 1, 2000, 1.5, bounds
        )
        return errors.loglikelihood(p[5:], residuals, variances)

    return loss, np.array([0.02, 0.1, 0.05, 0.08, 0.85, 7.0])


@add(FINANCE, "FMNM.FFT")
def heston_calibration(module, rng):
    heston = importlib.import_module("FMNM.CF").cf_Heston_good
    strikes = np.linspace(80, 120, 21)
    quotes = np.maximum(100 - strikes, 0) + rng.uniform(3, 6, 21)

    def loss(p):
        cf = partial(heston, t=1.0, mu=0.03, v0=p[0], kappa=p[1], theta=p[2], sigma=p[3], rho=p[4])
        return np.sum((module.fft_Lewis(strikes, 100.0, 0.03, 1.0, cf) - quotes) ** 2)

    return loss, np.array([0.04, 2.0, 0.05, 0.3, -0.6])


# Earth and sky.

PYKRIGE = Project("GeoStat-Framework/PyKrige", "5e896fb339", "src", ("pykrige",))
RADVEL = Project("California-Planet-Search/radvel", "23b05f1f2a", bare=("radvel",))


@add(PYKRIGE, "pykrige.core")
def variogram(module, rng):
    model = importlib.import_module("pykrige.variogram_models").spherical_variogram_model
    lags = np.linspace(0.5, 20, 40)
    semivariances = 1.2 - np.exp(-lags / 4) + rng.normal(0, 0.03, 40)

    def loss(p):
        return np.sum(module._variogram_residuals(p, lags, semivariances, model, True) ** 2)

    return loss, np.array([0.9, 11.2, 0.15])


@add(RADVEL, "radvel.likelihood")
def radial_velocity(module, rng):
    kepler = importlib.import_module("radvel.kepler")
    times, velocities = np.sort(rng.uniform(0, 400, 300)), rng.normal(0, 8, 300)
    errors = rng.uniform(1, 2, 300)

    def loss(p):
        return module.loglike_jitter(velocities - kepler.rv_drive(times, p[:5]), errors, p[5])

    return loss, np.array([21.3, 4.0, 0.3, 1.1, 9.0, 2.5])


# Physics and engineering.

TOPOPT = Project("AJJLagerweij/topopt", "1ad20e0bf9", "src_Compliance")
PRYSM = Project("brandondube/prysm", "5008f47803", bare=("prysm",))


@add(LIQUIDS, "ewald_module")
def ewald_energy(module, rng):
    q = charges(64)

    def loss(r):
        return module.pot_r_ewald(r, q, 6.0) + module.pot_k_ewald(5, r, q, 6.0)

    return loss, lattice(rng, 4)


@add(ROBOTICS, "PathPlanning.ModelPredictiveTrajectoryGenerator.motion_model")
def trajectory(module, rng):
    def loss(p):
        x, y, yaw = module.generate_last_state(p[0], p[1], p[2], 0.0)
        return (x - 5) ** 2 + (y - 2) ** 2 + (yaw - 1.5) ** 2

    return loss, np.array([6.03, 0.1, 0.3])


@add(TOPOPT, "topopt")
def compliance(module, rng):
    beam = importlib.import_module("loads").HalfBeam(30, 10, 1.0, 1e-9, 0.3)
    solver = importlib.import_module("fesolvers").FESolver()
    limits = importlib.import_module("constraints").DensityConstraint(30, 10, 0.5, 0.4)
    optimiser = module.Topopt(limits, beam, solver)
    stiff, void = beam.lk(1.0, 0.3), beam.lk(1e-9, 0.3)

    def loss(density):
        return optimiser.comp(density, solver.displace(beam, density, stiff, void, 3), stiff, 3)[0]

    return loss, rng.uniform(0.3, 0.9, (10, 30))


@add(PRYSM, "prysm.propagation")
def phase_retrieval(module, rng):
    pupil = (np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 64)] * 2)) < 1).astype(float)

    def image(phase):
        wavefront = module.Wavefront.from_amp_and_phase(pupil, phase, 0.6328, 0.1)
        return wavefront.focus(efl=100, Q=2).intensity.data

    observed = image(rng.normal(0, 50, pupil.shape))
    return lambda phase: np.sum((image(phase) - observed) ** 2), rng.normal(0, 50, pupil.shape)
