"""Each rule of the verifier, broken by hand in a small program."""

import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from tenfuse.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import index_of, stride_symbol
from tenfuse.ir.sizes import Symbol
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import apply, holds, literal, load, position
from tenfuse.loopir.statements import (
    Allocate,
    Assert,
    For,
    If,
    Kind,
    Let,
    LoopProgram,
    Nest,
    ParallelFor,
    Store,
    SwapBuffers,
    users_of,
    walk,
)
from tenfuse.loopir.verify import LoopError, verify

ONE = literal(1, FLOAT64)
(i,), (row, column) = index_of((8,)), index_of((8, 8))
k = Symbol("k", 0, 7)


def array(space=Space.SHARED, shape=(8,), dtype=FLOAT64):
    return Buffer.holding(ArrayType(dtype, shape), space)


x, grid = array(Space.INPUT), array(Space.INPUT, (8, 8))
flag, size = array(Space.INPUT, (), BOOL), array(Space.INPUT, (), INT64)
table, t, u, own = array(Space.CONSTANT), array(), array(), array(Space.PRIVATE)


def program(*body):
    return LoopProgram([], [x, grid, flag, size], [], {table: np.ones(8)}, list(body))


def each(buffer, at=i, value=ONE, guards=(), **settings):
    return Nest((8,), (Store(buffer, (at,), value, guards),), **settings)


def one(buffer, at, value=ONE):
    return Nest((), (Store(buffer, (at,), value),))


def total(at, guards=(), **settings):
    store = Store(x, (at,), load(grid, (row, column)), guards, combine="add")
    return replace(Nest((8, 8), (store,), Kind.REDUCE, (1,)), **settings)


def threaded(*body):
    begin, end = Symbol("begin", 0, 7), Symbol("end", 1, 8)
    return ParallelFor(8, begin, end, [For(k, begin.expr, end.expr, list(body))], [])


n, copy_of_t = Symbol("n", 0, 9), each(x, value=load(t, (i,)))
(up_to_n,) = index_of((n.expr,))
sized, take_size = array(shape=(n.expr,)), Let(n, load(size, ()))
fill_sized = Nest((n.expr,), (Store(sized, (up_to_n,), ONE),))
tape = Buffer(FLOAT64, (1 << 30,), (1,), capacity=Symbol("capacity", 0))

BROKEN = {
    "the symbol k is used where it has no value": [For(k, 0, 8, []), one(x, k.expr)],
    "the symbol k is defined twice": [Let(k, position(1)), For(k, 0, 8, [])],
    "an axis is another nest's": [each(x, row + index_of((9,))[0])],
    "a store has the wrong rank": [each(grid)],
    "a store has the wrong dtype": [each(x, value=literal(1, FLOAT32))],
    "operands have the wrong dtypes": [each(x, value=apply("add", literal(1, FLOAT32), ONE))],
    "a condition is not a bool": [If(ONE, [])],
    "not an int64": [Let(k, ONE)],
    "`along` axes do not suit its kind": [total(column, along=(0,))],
    "`combine` does not suit its nest": [total(row, kind=Kind.MAP, along=())],
    "a store moves along a reduced axis": [total(column)],
    "a swap needs two buffers of one layout": [SwapBuffers(x, grid)],
    r"the constant constant\d is written": [each(table)],
    "is not one of the program's buffers": [each(array(Space.OUTPUT))],
    "is private, but used outside any task": [each(own)],
    "only the main thread can run": [threaded(SwapBuffers(t, u))],
    "k takes the value 8, outside its promised range of 0 to 7": [For(k, 0, 9, [])],
    "a store to input0 is out of bounds, at index 8 of axis 0": [each(x, i + 1)],
    "a store to input0 is out of bounds, at index -1": [total(row - 1, guards=(row - 1,))],
    "a store to input0 is out of bounds, at index 8": [
        Let(n, load(size, ())),
        Nest((n.expr,), (Store(x, (up_to_n,), ONE),)),
    ],
    "a store to input1 is out of bounds": [
        Let(n, load(size, ())),
        Assert(apply("equal", position(n.expr), position(5)), (), None),
        Nest((), (Store(grid, (n.expr + 3, 0), ONE),)),
    ],
    r"an unmasked load from constant\d is out of bounds, at address 8": [
        each(x, value=load(table, (i + 1,)), guards=(6 - i,), in_bounds=True)
    ],
    r"element \[7\] of shared\d is read before": [each(t, guards=(6 - i,)), copy_of_t],
    r"element \[0\] of shared\d is read before": [If(load(flag, ()), [each(t)]), copy_of_t],
    r"element \[0\] of shared\d is read": [each(t), SwapBuffers(t, u), copy_of_t],
    r"\[0\] writes element \[0\] of input0 and \[1\] writes it": [each(x, i // 2)],
    r"\[7\] writes element \[7\] of input0 and \[0\] reads it": [each(x, i, load(x, (7 - i,)))],
    r"tasks 0 to 1 reads element \[1\] of input0 and a thread with tasks 1 to 2 writes it": [
        threaded(one(x, k.expr, load(x, (k.expr + 1,))))
    ],
    r"tasks 1 to 2 reads element \[0\] of private\d before that thread has written it": [
        threaded(one(own, k.expr), one(x, k.expr, load(own, (0,))))
    ],
    "the symbol n is used where it has no value": [Allocate(sized), take_size, fill_sized],
    r"shared\d is used before it is allocated": [
        take_size,
        If(load(flag, ()), [Allocate(sized)]),
        fill_sized,
    ],
    "is allocated by a task, but is shared": [take_size, threaded(Allocate(sized))],
    "this buffer has its memory": [Allocate(x)],
    "only a buffer that grows has rows": [Allocate(t, 3)],
    r"element \[0\] of shared\d is read before it is written": [
        Allocate(t),
        each(t),
        Allocate(t),
        copy_of_t,
    ],
    r"a store to shared\d is out of bounds, at index 1 of axis 0": [
        Allocate(tape, 1),
        For(k, 0, 8, [Allocate(tape, k.expr), one(tape, k.expr)]),
    ],
    "the symbol n is used where": [replace(threaded(), surplus=n.expr - 5)],
}

SOUND = {
    "a buffer keeps its rows as it grows": [
        For(k, 0, 8, [Allocate(tape, k.expr + 1), one(tape, k.expr)]),
        Allocate(tape, 0),
        each(tape, value=load(tape, (i,))),
    ],
    "each trip allocates": [For(n, 0, 9, [Allocate(sized), fill_sized])],
    "a guard keeps a store inside": [each(x, i + 1, guards=(6 - i,))],
    "a masked load falls outside": [each(x, value=load(table, (i + 1,)))],
    "an unwritten element is not chosen": [
        each(t, guards=(6 - i,)),
        each(x, value=apply("where", holds(6 - i), load(t, (i,)), ONE)),
    ],
    "both arms write": [If(load(flag, ()), [each(t)], [each(t)]), copy_of_t],
    "a swap hands over the contents": [each(u), SwapBuffers(t, u), copy_of_t],
    "a check ends the run first": [
        For(k, 0, 8, [Assert(holds(6 - k.expr), (), None), one(x, k.expr + 1)])
    ],
    "points interleave": [each(x, 2 * i, load(x, (2 * i + 1,)), guards=(3 - i,))],
    "a loop has no end": [For(Symbol("trip", 0), 0, None, [each(x)], load(flag, ()))],
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_rule_is_reported(message):
    with pytest.raises(LoopError, match=message):
        verify(program(*BROKEN[message]))


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_program_passes(name):
    verify(program(*SOUND[name]))


def test_a_message_shows_the_buffer_and_the_statement():
    with pytest.raises(LoopError) as caught:
        verify(program(each(x, i + 1)))
    assert str(caught.value).splitlines() == [
        "a store to input0 is out of bounds, at index 8 of axis 0",
        "  input0: float64[8] strides [1]",
        "  map i0 < 8:",
        "    input0[i0 + 1] = 1.0",
    ]


@pytest.mark.parametrize(("least", "is_sound"), [(0, False), (1, True)])
def test_the_least_size_of_an_argument_is_tried(least, is_sound):
    length = Symbol("length", least, 2**48, typical=1000)
    argument = array(Space.INPUT, (length.expr,))
    marking = LoopProgram([], [argument], [], {}, [one(argument, 0)])
    with nullcontext() if is_sound else pytest.raises(LoopError, match="with length = 0"):
        verify(marking)


def test_run_time_strides_keep_rows_apart():
    shape = tuple(Symbol(name, 1, 2**48, typical=100).expr for name in ("rows", "columns"))
    matrix = Buffer(FLOAT64, shape, (-stride_symbol("pitch", 100).expr, 1), Space.INPUT)
    (a, b), inputs = index_of(shape), [matrix]
    verify(LoopProgram([], inputs, [], {}, [Nest(shape, (Store(matrix, (a, b), ONE),))]))
    shifting = Nest(shape, (Store(matrix, (a, b), load(matrix, (a - 1, b)), (a - 1,)),))
    with pytest.raises(LoopError, match="not independent"):
        verify(LoopProgram([], inputs, [], {}, [shifting]))


def test_the_arena_is_laid_out_from_the_arguments_alone():
    planned = program(each(t))
    planned.shared_bytes, planned.layout = 64, {Symbol("$0", 0): n.expr}
    with pytest.raises(LoopError, match="n has no value when the arena is laid out"):
        verify(planned)


def test_a_huge_nest_is_checked_at_its_corners():
    shape = (1 << 20, 1 << 20)
    huge, (a, b) = array(Space.INPUT, shape), index_of(shape)
    for index, is_sound in (((a, b), True), ((a, b + 1), False), ((a, b // 2), False)):
        whole = LoopProgram([], [huge], [], {}, [Nest(shape, (Store(huge, index, ONE),))])
        if is_sound:
            verify(whole)
        else:
            with pytest.raises(LoopError):
                verify(whole)


def test_a_distant_dependence_is_found_in_a_long_nest():
    long, (at,) = array(Space.INPUT, (1_500_000,)), index_of((1_000_000,))
    shifting = Nest((1_000_000,), (Store(long, (at,), load(long, (at + 300_001,))),))
    with pytest.raises(LoopError, match="not independent"):
        verify(LoopProgram([], [long], [], {}, [shifting]))


def test_a_pass_may_not_write_another_argument():
    changing = program(each(t))
    verify(changing)
    changing.body.append(copy_of_t)
    with pytest.raises(LoopError, match="the argument input0 is now written"):
        verify(changing)


def test_the_private_buffers_of_a_task_keep_apart(schedule):
    scheduled = schedule(lambda a, b: a @ b, (300, 300), (300, 300))
    for buffer in users_of(scheduled.body):
        buffer.offset = 0
    with pytest.raises(LoopError, match=r"private\d and private\d overlap in the arena"):
        verify(scheduled)


def test_a_swapped_buffer_is_live_when_its_partner_is():
    later = array()
    planned = program(each(t), each(u), SwapBuffers(t, u), each(later), copy_of_t)
    planned.shared_bytes, later.offset = 128, 64
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(u, "offset", 64)
        with pytest.raises(LoopError, match="overlap in the arena"):
            verify(planned)


def test_threads_use_their_shared_buffers_all_at_once():
    first, second = array(), array()
    tasks = threaded(
        one(first, k.expr), one(x, k.expr, load(first, (k.expr,))), one(second, k.expr)
    )
    planned = program(tasks)
    planned.shared_bytes = 64
    with pytest.raises(LoopError, match="overlap in the arena"):
        verify(planned)
    planned.body = [For(k, 0, 8, [stmt for stmt in walk([tasks]) if isinstance(stmt, Nest)])]
    verify(planned)


def test_the_verifier_is_not_imported_unless_it_is_asked_for(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numpy, tenfuse\n"
        "tenfuse.jit(lambda x: x + 1, strict=True)(numpy.ones(3))\n"
        "print('tenfuse.loopir.verify' in sys.modules)"
    )
    environment = os.environ | {"TENFUSE_PASSES": ""}
    assert subprocess.check_output([sys.executable, script], env=environment) == b"False\n"
