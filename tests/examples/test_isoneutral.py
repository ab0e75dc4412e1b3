import numpy as np

from tenfuse.examples.isoneutral import (
    STEEPEST_SLOPE,
    TAPER_WIDTH,
    interior,
    isoneutral_mixing,
    make_inputs,
)


def test_tilted_planes_give_the_continuous_tensor():
    ocean, mixing = make_inputs((6, 7, 8))
    ocean.widths = (np.full(6, 1e4), np.full(7, 2e4), np.full(8, 50.0))
    x, y, depth = np.meshgrid(*map(np.cumsum, ocean.widths), indexing="ij")
    slope_x, slope_y = 1e-3, -3.5e-3
    ocean.temperature = 20.0 - 0.01 * (depth + slope_x * x + slope_y * y)
    ocean.wet[...], ocean.salinity[...], ocean.diffusivity[...] = 1.0, 35.0, 1000.0

    isoneutral_mixing(ocean, mixing)

    taper_x, taper_y = (
        1 + np.tanh((STEEPEST_SLOPE - np.abs([slope_x, slope_y])) / TAPER_WIDTH)
    ) / 2
    expected = {
        "k_11": 1000.0 * taper_x,
        "k_22": 1000.0 * taper_y,
        "k_33": 1000.0 * (taper_x * slope_x**2 + taper_y * slope_y**2),
        "east_triads": taper_x * slope_x,
        "floor_triads_x": taper_x * slope_x,
        "north_triads": taper_y * slope_y,
        "floor_triads_y": taper_y * slope_y,
    }
    for name, value in expected.items():
        np.testing.assert_allclose(interior(getattr(mixing, name)), value, rtol=1e-9)


def test_nothing_mixes_into_land_or_the_halo():
    ocean, mixing = make_inputs((20, 18, 12))
    isoneutral_mixing(ocean, mixing)
    still = np.ones(ocean.wet.shape, bool)
    interior(still)[...] = interior(ocean.wet) == 0
    assert interior(still).any()
    for field in vars(mixing).values():
        assert not field[still].any()
        assert np.isfinite(field).all() and field.any()
