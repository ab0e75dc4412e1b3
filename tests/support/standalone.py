"""Runs exported programs from C, natively or under qemu-user."""

import io
import platform
import shutil
import subprocess

import numpy as np

from tenfuse.api.export import export

CROSS = platform.machine() != "aarch64"
CAN_RUN_AARCH64 = not CROSS or all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"]))

# Reads sizes and inputs from the standard input, and allocates the outputs as the header says.
# It runs on two threads, and writes the extents, the inputs and the outputs.
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

static inline void *room(size_t nbytes) { return nbytes ? malloc(nbytes) : NULL; }

static inline void *given(size_t *nbytes) {
    void *array = fread(nbytes, sizeof *nbytes, 1, stdin) ? room(*nbytes) : NULL;
    if (*nbytes && !fread(array, *nbytes, 1, stdin)) exit(1);
    return array;
}

static inline void put(const void *array, size_t nbytes) {
    if (nbytes) fwrite(array, nbytes, 1, stdout);
}

static void require(int status) {
    if (status) fputs(model_error(status), stderr), exit(1);
}

int main(void) {
    model_context *context = model_create("model.weights", 2);
    if (!context) return perror("create"), 1;
    %s
    model_destroy(context);
    return 0;
}
"""


def compile_c(folder, target=None):
    """Compiles `main.c` with `model.o`, and gives the command that runs it in `folder`."""
    emulated = CROSS and target == "aarch64"
    compiler = ["aarch64-linux-gnu-gcc", "-static"] if emulated else ["cc"]
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread", "-I."]
    subprocess.run([*compiler, *flags, "main.c", "model.o"], cwd=folder, check=True)
    return [*["qemu-aarch64", "-cpu", "cortex-a53"] * emulated, "./a.out"]


def _statements(engine):
    inputs, outputs = range(len(engine.inputs)), engine.program.outputs
    count = sum(not isinstance(n, int) for output in outputs for n in output.shape)
    places = (f"extents[{k}]" for k in range(count))
    sizes, extents = ["sizes"] * bool(engine.convention.dims), ["extents"] * bool(count)
    for name in [*sizes, *(f"x{k}" for k in inputs)]:
        yield f"size_t {name}_bytes; void *{name} = given(&{name}_bytes);"
    if count:
        yield f"int64_t extents[{count}]; require(model_extents({', '.join(sizes + extents)}));"
    nbytes, results = [], []
    for k, output in enumerate(outputs):
        shape = [str(n) if isinstance(n, int) else next(places) for n in output.shape]
        nbytes.append(" * ".join([f"(size_t){output.dtype.itemsize}", *shape]))
        is_lent = None in output.bound
        yield f"void *y{k} = {'NULL' if is_lent else f'room({nbytes[k]})'};"
        results.append(f"(void *)&y{k}" if is_lent else f"y{k}")
    arguments = ["context", *(f"x{k}" for k in inputs), *sizes, *results, *extents]
    yield f"require(model_run({', '.join(arguments)}));"
    yield from ("put(extents, sizeof extents);" for _ in extents)
    yield from (f"put(x{k}, x{k}_bytes);" for k in inputs)
    yield from (f"put(y{k}, {each});" for k, each in enumerate(nbytes))


def exported(engine, folder, target=None):
    """A function like `engine.run`, which raises `RuntimeError` with what the C program said."""
    export(engine, folder, target=target)
    (folder / "main.c").write_text(_MAIN % "\n    ".join(_statements(engine)))
    command, outputs = compile_c(folder, target or engine.program.target), engine.program.outputs

    def run(*inputs):
        sizes = {dim: inputs[k].shape[axis] for k, axis, dim in engine.convention.axes}
        arrays = [np.array([sizes[dim] for dim in sorted(sizes)])] * bool(sizes) + list(inputs)
        data = b"".join(np.int64(x.nbytes).tobytes() + x.tobytes() for x in arrays)
        done = subprocess.run(command, input=data, cwd=folder, capture_output=True, timeout=300)
        if done.returncode:
            raise RuntimeError(f"{done.returncode}: {done.stderr.decode()}")
        stream = io.BytesIO(done.stdout)

        def read(shape, dtype):
            nbytes = np.prod(shape, dtype=int) * np.dtype(dtype).itemsize
            return np.frombuffer(stream.read(nbytes), dtype).reshape(shape).copy()

        shapes = [[n if isinstance(n, int) else read((), "i8") for n in o.shape] for o in outputs]
        for input_, array in zip(engine.inputs, inputs):
            final = read(array.shape, array.dtype)
            if input_.written:
                array[...] = final
        return [read(shape, output.dtype) for shape, output in zip(shapes, outputs)]

    return run
