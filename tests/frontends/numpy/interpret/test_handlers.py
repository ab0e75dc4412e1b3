"""`try` and `with` around code that raises or jumps at run time."""

import contextlib
import math

import numpy as np
import pytest
from support.eager import agrees, count, normal

import tenfuse

X = normal(6)
POSITIVE, WITH_ZERO = abs(X), np.array([1.0, 2.0, 0.0, -1.0, 4.0, 5.0])
BOTH = (POSITIVE,), (WITH_ZERO,)


def index_error(x):
    try:
        value = x[int(x[-1] * 2)]
    except IndexError:
        return -1.0
    return value


def each_trip(x):
    total, failures = 0.0, 0
    for value in x:
        try:
            term = math.sqrt(value) + 1 / float(value)
        except ZeroDivisionError:
            failures += 1
            continue
        except ValueError:
            failures += 100
        else:
            total += term
        finally:
            total *= 0.5
    return total, failures


class Found(Exception):
    pass


def visit(row, seen):
    for value in row:
        if value < 0:
            raise Found
        seen[0] += value
    return row.sum()


def out_of_loops_in_a_helper(x):
    seen, total, steps = np.zeros(1), np.float64(0), 0
    try:
        for steps in range(10):
            total = total * 2 + visit(x + 3 - steps, seen) * steps
    except Found:
        x[0] = 7
    return seen, total, steps


def writes_before_the_error_stay(x):
    log = []
    try:
        for i in range(len(x)):
            x[i] += 1
            log.append(1 / float(x[i] - 1))
    except ArithmeticError:
        x[-1] = 0
    return log


def nested_and_raised_again(x):
    order = 0
    try:
        try:
            y = math.log(x[2]) + 1 / float(x[3] + 1)
        except ValueError:
            order += 1
            raise
        finally:
            order = order * 10 + 2
    except (KeyError, ValueError):
        y = 0.0
    return y, order


def translated(x):
    try:
        try:
            return 1 / float(x[2])
        except ZeroDivisionError as error:
            raise KeyError("none") from error
    except KeyError as error:
        return float(len(error.args[0]))


def finally_overrides(x):
    for value in x:
        try:
            if value < 0:
                break
            math.log(value)
        finally:
            if value == 0:
                return value  # noqa: B012
    return x[0]


def catches_everything(x):
    total = 0.0
    for value in x:
        try:
            total += math.log(value)
        except Exception:
            total -= 1
    return total


def suppressed(x):
    y = 0.0
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        y = 1.0
        y = math.sqrt(x[3])
    return y


class Scaled:
    def __init__(self, x):
        self.x, self.failed = x, False

    def __enter__(self):
        self.x *= 2
        return self.x

    def __exit__(self, kind, error, trace):
        self.x += 1
        self.failed = kind is not None
        return kind is ValueError


def own_manager(x):
    total = 0.0
    for i in range(len(x)):
        manager = Scaled(x[i : i + 1])
        with manager as part:
            if part[0] == 0:
                continue
            total += math.sqrt(part[0])
        total += manager.failed
    return total


def floating_point(x):
    try:
        with np.errstate(divide="raise"):
            return 1 / x
    except FloatingPointError:
        return x * 0


def duck_typing(x):
    def size(value):
        try:
            return len(value)
        except TypeError:
            return 1

    try:
        scale = Scaled(x).scale
    except AttributeError:
        scale = 2
    return scale * size(x) + size(3) + size(x[0]) + size(float(x[0]))


def size_from_data(x):
    try:
        return x[x < 0].max()
    except ValueError:
        return x[0]


@pytest.mark.parametrize(
    "function",
    [
        index_error,
        each_trip,
        out_of_loops_in_a_helper,
        writes_before_the_error_stay,
        nested_and_raised_again,
        translated,
        finally_overrides,
        catches_everything,
        suppressed,
        own_manager,
        floating_point,
        duck_typing,
        size_from_data,
    ],
)
def test_agrees_whether_or_not_it_raises(function):
    agrees(function, *BOTH)


def test_loops_stay_loops():
    assert count("loop", out_of_loops_in_a_helper, X) == 2


def test_a_caught_check_is_made_again_after_the_handler():
    def twice(a):
        try:
            y = 1 / a
        except ZeroDivisionError:
            y = 0.0
        return y + 1 / a

    with pytest.raises(ZeroDivisionError):
        agrees(twice, (2.0,))(0.0)


def test_a_host_call_and_its_message(capsys):
    def solved(m, b):
        for shift in range(6):
            try:
                b = np.linalg.solve(m - shift * np.eye(3), b)
            except np.linalg.LinAlgError as error:
                print(shift, type(error).__name__, f"{error}")
        return b

    def bare(m, b):
        try:
            return np.linalg.inv(m) @ b
        except:  # noqa: E722
            return b * 0

    agrees(solved, (np.diag([1.0, 2.5, 4.0]), X[:3]))
    lines = capsys.readouterr().out.splitlines()
    assert lines == ["1 LinAlgError Singular matrix", "4 LinAlgError Singular matrix"] * 2
    agrees(bare, (np.eye(3), X[:3]), (np.ones((3, 3)), X[:3]))


def test_an_uncaught_error_runs_the_clean_up_once(capsys):
    def failing(x):
        try:
            for value in x:
                if value < 0:
                    raise ValueError(f"{value} is negative")
        finally:
            print("done")

    with pytest.raises(ValueError, match=r"-1\.0 is negative"):
        tenfuse.jit(failing, strict=True)(WITH_ZERO)
    assert capsys.readouterr().out == "done\n"


def test_a_loop_whose_handler_must_see_ctrl_c_is_refused():
    def saving(x):
        try:
            for _ in range(100):
                x = np.cos(x)
        except KeyboardInterrupt:
            print(x)
        return x

    with pytest.raises(tenfuse.UnsupportedError, match="Ctrl-C"):
        agrees(saving, (X,))


def test_a_clause_for_everything_adds_no_branch_until_it_runs():
    compiled = tenfuse.jit(catches_everything, strict=True)
    assert "else" not in compiled.source(POSITIVE)


def test_an_error_in_an_arm_of_a_conditional_expression():
    def chosen(x, at):
        try:
            return x[at[0]] if at[1] else x[0], bool(at[1] or x[at[0] + 1] > 0)
        except IndexError:
            return x[1], True

    agrees(chosen, *((X, np.array(at)) for at in ([2, 1], [9, 1], [2, 0], [5, 0])))
