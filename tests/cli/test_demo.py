import re

from typer.testing import CliRunner

from tenfuse.cli import app


def test_demo_compiles_checks_and_reports():
    result = CliRunner().invoke(app, ["demo", "--grid", "12", "10", "9"])
    assert result.exit_code == 0, result.output
    operators, kernels = map(int, re.findall(r"(?:operators in|kernels out) +(\d+)", result.output))
    assert operators > 20 * kernels > 0
    assert "all 7 fields agree with NumPy" in result.output


def test_a_grid_with_no_interior_is_refused():
    result = CliRunner().invoke(app, ["demo", "--grid", "2", "10", "9"])
    assert result.exit_code == 2
    assert "at least 3 cells" in result.output
