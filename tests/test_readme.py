import re
import runpy
from pathlib import Path

import pytest
from support.eager import assert_same

import tenfuse


def test_the_first_example_plots_and_is_compiled(tmp_path, monkeypatch):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    script = tmp_path / "example.py"
    script.write_text(example.replace("20_000", "5000"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    with pytest.warns(tenfuse.FallbackWarning, match="imshow"):
        simulate = runpy.run_path(str(script))["simulate"]
    assert (tmp_path / "pattern5000.png").exists()
    assert_same(simulate(50), simulate.__wrapped__(50))
    compiled = [x.text for x in simulate.explain(50).lines if x.mode.value == "compiled"]
    assert sum("laplacian(" in text for text in compiled) == 2
