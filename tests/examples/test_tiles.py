import numpy as np
from distributed import Client
from support.eager import normal

import tenfuse
from tenfuse.examples import tiles


def test_two_workers_agree_with_one_process_and_generate_no_code(tmp_path, monkeypatch):
    grid, workers_cache = normal(128, 192), tmp_path / "workers"
    monkeypatch.delenv("TENFUSE_NUM_THREADS", raising=False)
    with monkeypatch.context() as elsewhere:  # As on machines that share no disk with this one.
        elsewhere.setenv("TENFUSE_CACHE_DIR", str(workers_cache))
        cluster = tiles.local_cluster()
    with cluster, Client(cluster) as client:
        got = tiles.diffuse_in_chunks(grid, 64)
        engine = tiles.diffuse.engine(grid)
        np.testing.assert_array_equal(client.submit(engine, grid).result(), tiles.diffuse(grid))
        assert list(client.run(tenfuse.get_num_threads).values()) == [1, 1]
    np.testing.assert_array_equal(got, tiles.diffuse_whole(grid))
    assert not workers_cache.exists()
