"""The functions that guided the work. They were listed before any was compiled, and none leaves."""

import importlib

import numpy as np
import scipy.sparse

from benchmarks.public.projects import Project, Suite

CHOSEN = Suite()
add = CHOSEN.add

# Physics: the helpers of pmocz's simulations.

PMOCZ = {
    name: Project(f"pmocz/{name}-python", commit)
    for name, commit in {
        "activematter": "8149292d69",
        "constrainedtransport": "1737c32dc2",
        "finitedifference": "aee8a53599",
        "finitevolume": "e55d710253",
        "latticeboltzmann": "4dbe2ed9e7",
        "navier-stokes-spectral": "1c7a1abb1e",
        "nbody": "980b2ab41e",
        "pic": "5a9bf93b5f",
        "quantumspectral": "58cef180af",
        "sph": "e4d8ab6fa7",
        "springnetwork": "81f774c896",
    }.items()
}


@add(PMOCZ["finitevolume"], "finitevolume", "getFlux")
def _(module, rng):
    return *(rng.uniform(1, 2, (128, 128)) for _ in range(8)), 5 / 3


@add(PMOCZ["nbody"], "nbody", "getEnergy")
def _(module, rng):
    return rng.normal(size=(300, 3)), rng.normal(size=(300, 3)), rng.uniform(size=(300, 1)), 1.0


@add(PMOCZ["sph"], "sph", "getAcc")
def _(module, rng):
    return rng.normal(size=(400, 3)), rng.normal(size=(400, 3)), 0.005, 0.1, 0.1, 1, 2.01, 1


@add(PMOCZ["pic"], "pic", "getAcc")
def _(module, rng):
    identity = np.eye(400)
    left, right = np.roll(identity, 1, 0), np.roll(identity, -1, 0)
    gradient, laplacian = 4 * (right - left), 64 * (left + right - 2.001 * identity)
    matrices = map(scipy.sparse.csr_matrix, (gradient, laplacian))
    return rng.uniform(0, 50, (40_000, 1)), 400, 50, 1, *matrices


@add(PMOCZ["springnetwork"], "springnetwork", "getAcc")
def _(module, rng):
    first = rng.integers(400, size=1500)
    second = (first + rng.integers(1, 400, 1500)) % 400
    position, velocity = rng.uniform(size=(400, 2)), rng.normal(size=(400, 2))
    return position, velocity, first.tolist(), second.tolist(), rng.uniform(size=1500), 40, -0.1


@add(PMOCZ["navier-stokes-spectral"], "navier-stokes-spectral", "curl")
def _(module, rng):
    waves = 2 * np.pi * np.fft.fftfreq(400, 1 / 400)
    return rng.normal(size=(400, 400)), rng.normal(size=(400, 400)), *np.meshgrid(waves, waves)


# Tracking.

FILTERPY = Project("rlabbe/filterpy", "3b51149ebc")
MOTION = np.eye(4) + 0.1 * np.eye(4, k=2)


def track(rng, steps):
    return np.cumsum(rng.normal(size=(steps, 2)), axis=0)


def advance(state, dt):
    return np.array([state[0] + dt * state[2], state[1] + dt * state[3], state[2], state[3]])


def position_of(state):
    return state[:2]


def kalman_filter(noise):
    tracker = importlib.import_module("filterpy.kalman").KalmanFilter(dim_x=4, dim_z=2)
    tracker.F, tracker.H, tracker.Q = MOTION.copy(), np.eye(2, 4), noise * np.eye(4)
    return tracker


@add(FILTERPY, "filterpy.kalman.kalman_filter", "KalmanFilter.batch_filter")
def _(module, rng):
    return kalman_filter(0.1), track(rng, 500)[..., None]


@add(FILTERPY, "filterpy.kalman.kalman_filter", "KalmanFilter.rts_smoother")
def _(module, rng):
    return kalman_filter(0.1), *kalman_filter(0.1).batch_filter(track(rng, 500)[..., None])[:2]


@add(FILTERPY, "filterpy.kalman.UKF", "UnscentedKalmanFilter.batch_filter")
def _(module, rng):
    points = importlib.import_module("filterpy.kalman").MerweScaledSigmaPoints(4, 0.5, 2.0, -1)
    return module.UnscentedKalmanFilter(4, 2, 0.1, position_of, advance, points), track(rng, 200)


@add(FILTERPY, "filterpy.kalman.IMM", "IMMEstimator.update")
def _(module, rng):
    filters, switching = [kalman_filter(0.01), kalman_filter(1)], np.array([[0.9, 0.1], [0.2, 0.8]])
    return module.IMMEstimator(filters, [0.5, 0.5], switching), rng.normal(size=2)


@add(FILTERPY, "filterpy.kalman.ensemble_kalman_filter", "EnsembleKalmanFilter.update")
def _(module, rng):
    tracker = module.EnsembleKalmanFilter(np.zeros(4), np.eye(4), 2, 0.1, 500, position_of, advance)
    return tracker, rng.normal(size=2)


@add(FILTERPY, "filterpy.monte_carlo.resampling", "systematic_resample")
def _(module, rng):
    return (rng.dirichlet(np.ones(20_000)),)


# Numba's examples.

NUMBA = Project("numba/numba-examples", "c423f5419a")


@add(NUMBA, "examples.finance.blackscholes.blackscholes_numba", "black_scholes_numba")
def _(module, rng):
    ranges = (5, 30), (1, 100), (0.25, 10)
    return *(rng.uniform(low, high, 20_000) for low, high in ranges), 0.02, 0.3


@add(
    NUMBA,
    "examples.physics.lennard_jones.numba_scalar_prange_impl",
    "potential_numba_scalar_prange",
)
def _(module, rng):
    return (rng.normal(0, 20, (300, 3)),)


@add(NUMBA, "examples.density_estimation.histogram.impl", "numba_histogram")
def _(module, rng):
    return rng.normal(0, 5, 50_000), 1000


@add(NUMBA, "examples.density_estimation.kernel.impl", "numba_kde_multithread")
def _(module, rng):
    return rng.normal(0, 5, 100), rng.normal(0, 5, 500), np.full(500, 2.0)


@add(NUMBA, "legacy.mergesort", "mergesort")
def _(module, rng):
    return (rng.uniform(size=5000),)


@add(NUMBA, "legacy.mandel.mandel_jit", "create_fractal", clocks=("s", "e"))
def _(module, rng):
    return -2.0, 1.0, -1.0, 1.0, np.zeros((150, 225), np.uint8), 20


# Economics.

QUANTECON = Project("QuantEcon/QuantEcon.py", "13b436b8a4", bare=("quantecon", "quantecon.markov"))


def stable(rng, n):
    return rng.normal(size=(n, n)) / (2 * n**0.5)


@add(QUANTECON, "quantecon._matrix_eqn", "solve_discrete_riccati")
def _(module, rng):
    return stable(rng, 12), rng.normal(size=(12, 3)), np.eye(12), np.eye(3)


@add(QUANTECON, "quantecon._lqnash", "nnash")
def _(module, rng):
    controls = rng.normal(size=(6, 2)), rng.normal(size=(6, 2))
    costs = np.eye(6), np.eye(6), np.eye(2), np.eye(2)
    crossed = [np.zeros((rows, 2)) for rows in (2, 2, 6, 6, 2, 2)]
    return stable(rng, 6), *controls, *costs, *crossed, 0.95


@add(QUANTECON, "quantecon._inequality", "gini_coefficient")
def _(module, rng):
    return (rng.lognormal(size=400),)


@add(QUANTECON, "quantecon.markov.gth_solve", "gth_solve")
def _(module, rng):
    return (rng.dirichlet(np.ones(60), 60),)


def negative_rosenbrock(x):
    return -np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@add(QUANTECON, "quantecon.optimize.nelder_mead", "nelder_mead")
def _(module, rng):
    # A new dispatcher for each call would make both compilers start again.
    objective = vars(module).setdefault("objective", module.njit(negative_rosenbrock))
    return objective, rng.uniform(0.5, 1.5, 3)


@add(QUANTECON, "quantecon.markov.ddp", "backward_induction")
def _(module, rng):
    rewards, transitions = rng.normal(size=(60, 8)), rng.dirichlet(np.ones(60), (60, 8))
    return module.DiscreteDP(rewards, transitions, 0.95), 200


# Molecular simulation.

LIQUIDS = Project("Allen-Tildesley/examples", "4818bc821a", "python_examples")


def lattice(rng, side):
    """Atoms near the sites of a cubic lattice, in a unit box around the origin."""
    sites = np.indices((side,) * 3).reshape(3, -1).T
    return (sites + rng.uniform(0.4, 0.6, sites.shape)) / side - 0.5


def charges(n):
    return (-1.0) ** np.arange(n)


@add(LIQUIDS, "md_lj_module", "force")
@add(LIQUIDS, "md_lj_ll_module", "force")
def _(module, rng):
    return 8.0, 2.5, lattice(rng, 7)


@add(LIQUIDS, "ewald_module", "pot_r_ewald")
def _(module, rng):
    return lattice(rng, 4), charges(64), 6.0


@add(LIQUIDS, "ewald_module", "pot_k_ewald")
def _(module, rng):
    return 8, lattice(rng, 6), charges(216), 6.0


@add(LIQUIDS, "mesh_module", "mesh_function")
def _(module, rng):
    return rng.uniform(size=(512, 3)), charges(512), 16


@add(LIQUIDS, "mc_chain_sw_module", "regrow")
def _(module, rng):
    chain = np.outer(np.arange(13.0), [1, 0, 0])
    return np.zeros(100), 3, 32, 1.0, 1.5, chain, 0


# Quantum chemistry.

INTEGRALS = Project("jjgoings/McMurchie-Davidson", "9317b2c179", bare=("mmd", "mmd.integrals"))


def gaussians(rng, *shells):
    return [x for shell in shells for x in (rng.uniform(0.5, 2), shell, rng.normal(size=3))]


@add(INTEGRALS, "mmd.integrals.reference", "kinetic")
def _(module, rng):
    return gaussians(rng, (1, 1, 0), (0, 1, 1))


@add(INTEGRALS, "mmd.integrals.reference", "electron_repulsion")
def _(module, rng):
    return gaussians(rng, (1, 0, 0), (0, 1, 0), (1, 0, 0), (0, 0, 1))


# Geophysics.

BRUGES = Project("agilescientific/bruges", "905fe4fee2", bare=("bruges",))


@add(BRUGES, "bruges.filters.anisodiff", "anisodiff3")
def _(module, rng):
    return rng.uniform(0, 255, (48, 48, 48)), 10


@add(BRUGES, "bruges.transform.nmo", "nmo_correction")
def _(module, rng):
    return rng.normal(size=(64, 8)), 1 / 128, np.linspace(0, 400, 8), np.linspace(1800, 2600, 64)


@add(BRUGES, "bruges.attribute.discontinuity", "gst_discontinuity")
def _(module, rng):
    return rng.normal(size=(12, 12, 24)), (3, 3, 9)


@add(BRUGES, "bruges.reflection.reflection", "zoeppritz_rpp")
def _(module, rng):
    layers = [typical * rng.uniform(0.9, 1.1, 1000) for typical in (2500, 1200, 2300) * 2]
    return *layers, np.arange(40.0)


# Signal processing.

PADASIP = Project("matousc89/padasip", "17bfe965b7")


def regression(rng, samples, features):
    x = rng.normal(size=(samples, features))
    return x @ rng.normal(size=features) + rng.normal(0, 0.1, samples), x


@add(PADASIP, "padasip.filters.rls", "FilterRLS.run")
def _(module, rng):
    return module.FilterRLS(8, mu=0.99), *regression(rng, 1000, 8)


@add(PADASIP, "padasip.filters.ap", "FilterAP.run")
def _(module, rng):
    return module.FilterAP(8, mu=0.5), *regression(rng, 1000, 8)


@add(PADASIP, "padasip.filters.gngd", "FilterGNGD.run")
def _(module, rng):
    return module.FilterGNGD(8), *regression(rng, 2000, 8)


@add(PADASIP, "padasip.detection.le", "learning_entropy")
def _(module, rng):
    return np.cumsum(rng.normal(size=(2000, 8)), axis=0), 30


# Machine learning.

SUPERVISED, UNSUPERVISED = (f"mlfromscratch.{kind}supervised_learning" for kind in ("", "un"))
LEARNING = Project(
    "eriklindernoren/ML-From-Scratch",
    "a2806c6732",
    bare=(SUPERVISED, UNSUPERVISED, "mlfromscratch.deep_learning"),
)


def blobs(rng, samples, features):
    """Points around three centres, and each one's centre."""
    labels = rng.integers(3, size=samples)
    return 3 * np.eye(3, features)[labels] + rng.normal(size=(samples, features)), labels


@add(LEARNING, f"{UNSUPERVISED}.k_means", "KMeans.predict")
def _(module, rng):
    return module.KMeans(k=3), blobs(rng, 600, 4)[0]


@add(LEARNING, f"{UNSUPERVISED}.dbscan", "DBSCAN.predict")
def _(module, rng):
    return module.DBSCAN(eps=0.6), blobs(rng, 150, 2)[0]


@add(LEARNING, f"{UNSUPERVISED}.gaussian_mixture_model", "GaussianMixtureModel.predict")
def _(module, rng):
    return module.GaussianMixtureModel(k=3, max_iterations=8), blobs(rng, 100, 3)[0]


@add(LEARNING, f"{SUPERVISED}.adaboost", "Adaboost.fit")
def _(module, rng):
    x, labels = blobs(rng, 200, 4)
    return module.Adaboost(), x, np.where(labels == 0, 1, -1)


@add(LEARNING, f"{SUPERVISED}.logistic_regression", "LogisticRegression.fit")
def _(module, rng):
    x, labels = blobs(rng, 300, 8)
    return module.LogisticRegression(learning_rate=0.001), x, (labels == 0).astype(int)


@add(LEARNING, f"{SUPERVISED}.multilayer_perceptron", "MultilayerPerceptron.fit")
def _(module, rng):
    x, labels = blobs(rng, 300, 16)
    return module.MultilayerPerceptron(16, 200, 0.001), x, np.eye(3)[labels]


# Optimisation.

EVOLOPY = Project("7ossam81/EvoloPy", "ce97ecf57b", bare=("EvoloPy", "EvoloPy.optimizers"))
TIMES = ("startTime", "endTime", "executionTime")


@add(EVOLOPY, "EvoloPy.optimizers.PSO", "PSO", clocks=TIMES)
@add(EVOLOPY, "EvoloPy.optimizers.GWO", "GWO", clocks=TIMES)
@add(EVOLOPY, "EvoloPy.optimizers.DE", "DE", clocks=TIMES)
@add(EVOLOPY, "EvoloPy.optimizers.CS", "CS", clocks=TIMES)
def _(module, rng):
    return importlib.import_module("EvoloPy.benchmarks").F9, -5.12, 5.12, 10, 30, 30


# Neuroscience: signals, and the brain's networks.

ANTROPY = Project("raphaelvallat/antropy", "b774718e82", "src")
BCT = Project("aestrivex/bctpy", "75823f140a")


@add(ANTROPY, "antropy.entropy", "perm_entropy")
@add(ANTROPY, "antropy.fractal", "higuchi_fd", "detrended_fluctuation")
def _(module, rng):
    return (rng.normal(size=5000),)


@add(ANTROPY, "antropy.entropy", "sample_entropy")
def _(module, rng):
    return (rng.normal(size=400),)


def network(rng, nodes):
    """The weights of an undirected graph that has a fifth of the possible edges."""
    upper = np.triu(rng.uniform(size=(nodes, nodes)) * (rng.uniform(size=(nodes, nodes)) < 0.2), 1)
    return upper + upper.T


@add(BCT, "bct.algorithms.distance", "distance_wei")
@add(BCT, "bct.algorithms.centrality", "betweenness_wei")
@add(BCT, "bct.algorithms.modularity", "modularity_louvain_und")
def _(module, rng):
    return (network(rng, 50),)


@add(BCT, "bct.algorithms.clustering", "clustering_coef_bu")
def _(module, rng):
    return (np.sign(network(rng, 300)),)


@add(BCT, "bct.algorithms.reference", "randmio_und")
def _(module, rng):
    return network(rng, 50), 5


# Robotics.

ROBOTICS = Project("AtsushiSakai/PythonRobotics", "b38c510e08")


@add(ROBOTICS, "Localization.particle_filter.particle_filter", "pf_localization")
def _(module, rng):
    landmarks = rng.uniform(-10, 10, (4, 2))
    ranges = np.column_stack([np.hypot(*landmarks.T), landmarks])
    return rng.normal(0, 0.3, (4, 100)), np.full((1, 100), 0.01), ranges, np.array([[1.0], [0.1]])


@add(ROBOTICS, "PathPlanning.DynamicWindowApproach.dynamic_window_approach", "dwa_control")
def _(module, rng):
    config = module.Config()
    state = np.array([1.0, 0.0, rng.uniform(0.2, 0.6), 0.4, 0.0])
    return state, config, np.array([10.0, 10.0]), config.ob


@add(ROBOTICS, "PathPlanning.AStar.a_star", "AStarPlanner.planning")
def _(module, rng):
    module.show_animation = False
    x, y = ([0.0, 60.0, *rng.uniform(10, 50, 40).tolist()] for _ in range(2))
    return module.AStarPlanner(x, y, 2.0, 2.0), 4.0, 4.0, 56.0, 54.0


@add(ROBOTICS, "SLAM.EKFSLAM.ekf_slam", "ekf_slam")
def _(module, rng):
    seen = np.column_stack([rng.uniform(5, 20, 8), np.linspace(-3, 3, 8), np.arange(8)])
    return np.zeros((3, 1)), 0.01 * np.eye(3), np.array([[1.0], [0.1]]), np.vstack([seen, seen])


# Astrodynamics.

POLIASTRO = Project(
    "poliastro/poliastro", "21fd7719e8", "src", ("poliastro", "poliastro.core.propagation")
)
EARTH = 398600.4418  # Its gravitational parameter, in km³/s².


@add(POLIASTRO, "poliastro.core.iod", "izzo")
def _(module, rng):
    start, end = rng.normal([5000, 10000, 2100], 100), rng.normal([-14600, 2500, 7000], 100)
    return EARTH, start, end, 3600.0, 0, True, True, 35, 1e-8


@add(POLIASTRO, "poliastro.core.propagation.farnocchia", "farnocchia_rv")
def _(module, rng):
    return EARTH, rng.normal([1131, -2282, 6672], 10), rng.normal([-5.6, 4.3, 2.4], 0.1), 2400.0


@add(POLIASTRO, "poliastro.core.elements", "coe2rv_many")
def _(module, rng):
    sizes, eccentricities = rng.uniform(7000, 40_000, 1000), rng.uniform(0, 0.9, 1000)
    return np.full(1000, EARTH), sizes, eccentricities, *(rng.uniform(0, 3, 1000) for _ in range(4))


# Bioinformatics.

ALGORITHMS = Project("TheAlgorithms/Python", "f5988cc097")


@add(ALGORITHMS, "dynamic_programming.smith_waterman", "smith_waterman")
def _(module, rng):
    return ["".join(rng.choice(list("ACGT"), 150)) for _ in range(2)]
