"""The C header of an exported program. A model's names reach it only as identifiers or strings."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenfuse.backends.cpu.preconditions import refusals
from tenfuse.ir.dtypes import INT64
from tenfuse.runtime import CompiledProgram, Convention
from tenfuse.runtime.program import DType

_C_TYPES = {
    "bool": "uint8_t",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
    "complex64": "float",
    "complex128": "double",
}


class _Parameter(NamedTuple):
    prefix: str
    name: str
    dtype: DType
    shape: tuple[int, ...]
    is_written: bool
    notes: Sequence[str] = ()


def identifier(text: str) -> str:
    return re.sub("[^0-9A-Za-z]+", "_", text).strip("_")


def header(program: CompiledProgram, name: str) -> str:
    parameters = _named(list(_parameters(program)))
    upper = name.upper()
    sizes, declared = [], [f"{name}_context *context"]
    for title, parameter in parameters.items():
        _, original, dtype, shape, is_written, notes = parameter
        is_complex = dtype.kind == "c"
        facts = [f"{_string(original)}: {dtype.name}{list(shape)}", *notes]
        if is_complex:
            facts.append("as pairs of a real and an imaginary part")
        count = math.prod(shape) * (2 if is_complex else 1)
        sizes.append(f"/* {'; '.join(facts)} */\n#define {upper}_{title.upper()}_COUNT {count}")
        element = _C_TYPES.get(dtype.name, f"{dtype.name}_t")
        declared.append(f"{'' if is_written else 'const '}{element} *{title}")
    messages = {0: "success"} | refusals(program)
    for status, check in enumerate(program.checks, start=1):
        messages[status] = f"{check.error}: {_blanked(check.message)}"
    errors = "\n".join(f"    case {n}: return {_string(text)};" for n, text in messages.items())
    counts, arguments = "\n".join(sizes), ",\n    ".join(declared)
    return f"""\
/* Made by tenfuse for {program.target}, and for no processor that lacks any of its instructions.
 * Link with: cc main.c {name}.o -pthread */
#ifndef TENFUSE_{upper}_H
#define TENFUSE_{upper}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* How many items each array holds, in C order. Half-precision floats are given as their bits. */
{counts}

/* The memory for one run at a time. Several contexts may run at once. */
typedef struct {name}_context {name}_context;

/* `weights` is the path of {name}.weights, and `threads` counts the caller's own.
 * On failure it returns NULL and sets errno, to EINVAL if the file is not this program's. */
{name}_context *{name}_create(const char *weights, int threads);

/* The same, but with no copy of the weights: all who map the file share them where they lie.
 * The file must then stay as it is. */
{name}_context *{name}_create_mapped(const char *weights, int threads);

/* Returns 0, or a status for {name}_error. That is negative, and no array has been written, if a
 * size is out of its range, a pointer is NULL, or what is written overlaps another array. */
int {name}_run(
    {arguments});

void {name}_destroy({name}_context *context);

static inline const char *{name}_error(int status) {{
    switch (status) {{
{errors}
    default: return "unknown status";
    }}
}}

#ifdef __cplusplus
}}
#endif
#endif
"""


def _parameters(program: CompiledProgram) -> Iterator[_Parameter]:
    convention = Convention.from_json(program.convention)
    for position, input_ in enumerate(program.inputs):
        notes = ["changed in place"] if input_.written else []
        for axis, dim in (entry[1:] for entry in convention.axes if entry[0] == position):
            notes.append(f"only the first sizes[{dim}] along axis {axis} are used")
        if convention.dims and position == len(program.inputs) - 1:
            notes += [f"{_string(d.name)} must be {d.min} to {d.max}" for d in convention.dims]
        yield _Parameter("in", input_.name, input_.dtype, input_.shape, input_.written, notes)
    extent = 0
    for output in program.outputs:
        axes = [axis for axis, size in enumerate(output.shape) if size is None]
        notes = [
            f"only the first extents[{n}] along axis {axis} are set"
            for n, axis in enumerate(axes, start=extent)
        ]
        extent += len(axes)
        yield _Parameter("out", output.name, output.dtype, output.bound, True, notes)
    if extent:
        yield _Parameter("out", "extents", INT64, (extent,), True)


def _named(parameters: Sequence[_Parameter]) -> dict[str, _Parameter]:
    """Identifiers that differ even in capitals. The prefix keeps them from being keywords."""
    named: dict[str, _Parameter] = {}
    for parameter in parameters:
        title = f"{parameter.prefix}_{identifier(parameter.name)[:40].lower() or 'array'}"
        candidates = (title, *(f"{title}_{n}" for n in range(2, len(named) + 2)))
        named[next(each for each in candidates if each not in named)] = parameter
    return named


def _blanked(message: str) -> str:
    """A check's message without the values, which only a run knows."""
    return re.sub(r"\{\{|\}\}|\{[^{}]*\}", lambda m: m[0][0] if m[0] in "{{ }}" else "_", message)


def _string(text: str) -> str:
    """A C string that can also stand in a comment: it has no star, and no trigraph."""
    octets = text.encode(errors="backslashreplace")
    plain = (32 <= octet < 127 and octet not in b'"\\*?' for octet in octets)
    return '"' + "".join(chr(o) if p else f"\\{o:03o}" for o, p in zip(octets, plain)) + '"'
