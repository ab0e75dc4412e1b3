import numpy as np
import scipy.stats

from tenfuse.examples import state_space
from tenfuse.examples.state_space import TRUTH, negative_log_likelihood


def test_the_filter_gives_the_joint_density():
    readings, step = state_space.simulate(TRUTH, 6), state_space.transition(*TRUTH[:2])
    powers = [np.linalg.matrix_power(step, n)[0] for n in range(6)]
    effects = np.block([[powers[t - s] * (s <= t) for s in range(6)] for t in range(6)])
    covariance = TRUTH[2] ** 2 * effects @ effects.T + TRUTH[3] ** 2 * np.eye(6)
    density = scipy.stats.multivariate_normal.logpdf(readings, np.full(6, TRUTH[4]), covariance)
    np.testing.assert_allclose(negative_log_likelihood(TRUTH, readings), -density)


def test_the_fit_recovers_the_parameters_within_their_errors():
    readings = state_space.simulate(TRUTH, 1000)
    estimates, errors = state_space.fit(readings)
    assert np.all(np.abs(estimates - TRUTH) < 3 * errors)
    # The mean is nearly independent of the rest, so one error's step in it costs a half.
    moved = estimates + errors * np.eye(5)[4]
    loss = negative_log_likelihood(moved, readings) - negative_log_likelihood(estimates, readings)
    np.testing.assert_allclose(loss, 0.5, rtol=0.02)
