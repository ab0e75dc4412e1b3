import numpy as np

from tenfuse.examples import heat


def test_the_fit_recovers_the_diffusivity():
    truth, initial, observed = heat.experiment(32)
    start, fitted = np.ones_like(truth), heat.fit(initial, observed, iterations=60)
    assert heat.misfit(fitted, initial, observed) < 1e-4 * heat.misfit(start, initial, observed)
    assert np.linalg.norm(fitted - truth) < 0.25 * np.linalg.norm(start - truth)
