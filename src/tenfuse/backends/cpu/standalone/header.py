"""The C header of an exported program. A model's names reach it only as identifiers or strings."""

import re
from collections.abc import Iterator, Sequence

from tenfuse.backends.cpu.standalone.preconditions import refusals
from tenfuse.backends.cpu.standalone.signature import Argument, Role, Signature
from tenfuse.runtime.formulas import text

_C_TYPES = {
    "bool": "uint8_t",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
    "complex64": "float",
    "complex128": "double",
}


def header(signature: Signature, name: str) -> str:
    program, upper = signature.program, name.upper()
    arguments = _named(signature.arguments)
    arrays = "\n".join(_described(signature, upper, *pair) for pair in arguments.items())
    declared = [f"{name}_context *context", *(_declared(*pair) for pair in arguments.items())]
    parameters = ",\n    ".join(declared)
    messages = {0: "success"} | refusals(signature)
    for status, check in enumerate(program.checks, start=1):
        messages[status] = f"{check.error}: {_blanked(check.message)}"
    errors = "\n".join(f"    case {n}: return {_string(each)};" for n, each in messages.items())
    return f"""\
/* Made by tenfuse for {program.target}, and for no processor that lacks any of its instructions.
 * Link with: cc main.c {name}.o -pthread */
#ifndef TENFUSE_{upper}_H
#define TENFUSE_{upper}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Each array is in C order, at its true size and with no gaps. Its COUNT is the most items that it
 * can hold, if there is a limit. Half-precision floats are given as their bits. */
{arrays}

/* The memory and the state for one run at a time. Several contexts may run at once. */
typedef struct {name}_context {name}_context;

/* `weights` is the path of {name}.weights, and `threads` counts the caller's own.
 * On failure it returns NULL and sets errno, to EINVAL if the file is not this program's. */
{name}_context *{name}_create(const char *weights, int threads);

/* The same, but with no copy of the weights: all who map the file share them where they lie.
 * The file must then stay as it is. */
{name}_context *{name}_create_mapped(const char *weights, int threads);

/* Another context with the same weights and threads, and a copy of the state, if there is any.
 * On failure it returns NULL and sets errno. Contexts may be destroyed in any order. */
{name}_context *{name}_clone(const {name}_context *context);

/* Puts the state back as it was built. Returns 0, or a status for {name}_error. */
int {name}_reset({name}_context *context);
{_extents_function(name, signature, arguments)}
/* Returns 0, or a status for {name}_error. That is negative, and the inputs are as they were, if a
 * size is out of its range, an array that is not empty is NULL, what is written overlaps another
 * array, or memory runs out. The context stays usable. */
int {name}_run(
    {parameters});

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


def _extents_function(name: str, signature: Signature, arguments: dict[str, Argument]) -> str:
    listed = {each.role: _declared(title, each) for title, each in arguments.items()}
    if Role.EXTENTS not in listed:
        return ""
    context = [f"const {name}_context *context"] if signature.has_extents_from_state else []
    parameters = [*context, *(listed[r] for r in (Role.SIZES, Role.EXTENTS) if r in listed)]
    return f"""
/* The extents that a run will report, by which to allocate its outputs. One that depends on data is
 * given as its upper limit, or as -1 if it has none. Returns 0, or a status for {name}_error. */
int {name}_extents({", ".join(parameters)});
"""


def _declared(title: str, argument: Argument) -> str:
    element = _C_TYPES.get(argument.dtype.name, f"{argument.dtype.name}_t")
    stars = "**" if argument.is_lent else "*"
    return f"{'' if argument.is_written else 'const '}{element} {stars}{title}"


def _described(signature: Signature, upper: str, title: str, argument: Argument) -> str:
    """A comment on an array, and its COUNT if it has one."""
    comment = f"/* {title} is {'; '.join(_facts(signature, argument))} */"
    if (count := signature.largest(argument)) is None:
        return comment
    parts = 2 if argument.dtype.kind == "c" else 1
    return f"{comment}\n#define {upper}_{title.upper()}_COUNT {count * parts}"


def _facts(signature: Signature, argument: Argument) -> Iterator[str]:
    sizes = {variable: f"sizes[{k}]" for k, variable in enumerate(signature.dims)}
    places = enumerate(signature.extents if argument.role is Role.OUTPUT else ())
    reported = {e.axis: f"extents[{k}]" for k, e in places if e.output == argument.position}
    shape = (reported.get(axis) or text(n or 0, sizes) for axis, n in enumerate(argument.room))
    yield f"{_string(argument.name)}: {argument.dtype.name}[{', '.join(shape)}]"
    if argument.dtype.kind == "c":
        yield "as pairs of a real and an imaginary part"
    if argument.role is Role.INPUT and argument.is_written:
        yield "changed in place"
    if argument.role is Role.SIZES:
        dims = zip(sizes.values(), signature.dims.values())
        yield from (f"{size} is {_string(dim.name)}, {dim.range}" for size, dim in dims)
    if argument.is_lent:
        yield "in the context's own memory, until its next run"
    elif reported:
        names = sizes | dict.fromkeys(signature.counters, "a size of the state")
        yield f"needs room for [{', '.join(text(n or 0, names) for n in argument.room)}]"


def _named(arguments: Sequence[Argument]) -> dict[str, Argument]:
    """Identifiers that differ even in capitals. The prefix keeps them from being keywords."""
    named: dict[str, Argument] = {}
    for argument in arguments:
        prefix = "in" if argument.role in (Role.INPUT, Role.SIZES) else "out"
        stem = re.sub("[^0-9A-Za-z]+", "_", argument.name).strip("_")
        title = f"{prefix}_{stem[:40].lower() or 'array'}"
        candidates = (title, *(f"{title}_{n}" for n in range(2, len(named) + 2)))
        named[next(each for each in candidates if each not in named)] = argument
    return named


def _blanked(message: str) -> str:
    """A check's message without the values, which only a run knows."""
    return re.sub(r"\{\{|\}\}|\{[^{}]*\}", lambda m: m[0][0] if m[0] in "{{ }}" else "_", message)


def _string(text: str) -> str:
    """A C string that can also stand in a comment: it has no star, and no trigraph."""
    octets = text.encode(errors="backslashreplace")
    plain = (32 <= octet < 127 and octet not in b'"\\*?' for octet in octets)
    return '"' + "".join(chr(o) if p else f"\\{o:03o}" for o, p in zip(octets, plain)) + '"'
