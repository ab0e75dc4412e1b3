"""Every threshold by which the compiler chooses between ways to compute the same thing.

Each stands with its unit and its reason, and follows from the target where it depends on it.

| File           | Thresholds for                                                          |
|----------------|-------------------------------------------------------------------------|
| `common.py`    | lowering, fusion, long reductions and Fourier transforms, on any device |
| `cpu.py`       | threads, tiles, vectors, caches and code size on a CPU                  |
| `matmul.py`    | matrix products, convolutions and attention on a CPU                    |
| `gpu.py`       | all that is particular to a GPU                                         |
| `fixed.py`     | code that knows no target, such as the graph passes                     |

`hardware.py` has what they are derived from, and `decisions.py` the choices that they lead to.
The unit of *work* is one addition of one element, as `Nest.work` counts it.
"""
