"""Runs exported programs from C, natively or under qemu-user."""

import platform
import shutil
import subprocess

import numpy as np

from tenfuse.api.export import export
from tenfuse.runtime.outputs import output_buffers, trim_outputs

CROSS = platform.machine() != "aarch64"
CAN_RUN_AARCH64 = not CROSS or all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"]))

# Reads all arrays from the standard input, runs on two threads, and writes them all back.
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(void) {
    static const size_t sizes[] = {%s, 0};
    enum { COUNT = sizeof sizes / sizeof *sizes - 1 };
    void *a[COUNT];
    for (int n = 0; n < COUNT; n++)
        if (fread(a[n] = malloc(sizes[n] + 1), 1, sizes[n], stdin) != sizes[n]) return 1;
    model_context *context = model_create("model.weights", 2);
    if (!context) return perror("create"), 1;
    int status = model_run(context, %s);
    if (status) return fputs(model_error(status), stderr), 1;
    model_destroy(context);
    for (int n = 0; n < COUNT; n++) fwrite(a[n], 1, sizes[n], stdout);
    return 0;
}
"""


def exported(engine, folder, target=None):
    """A function like `engine.run`, which raises `RuntimeError` with what the C program said."""
    export(engine, folder, target=target)
    program, emulated = engine.program, CROSS and (target or engine.program.target) == "aarch64"
    types = [*((i.shape, i.dtype) for i in program.inputs), *output_buffers(program)]
    sizes = ", ".join(str(np.prod(shape, dtype=int) * dtype.itemsize) for shape, dtype in types)
    (folder / "main.c").write_text(_MAIN % (sizes, ", ".join(f"a[{n}]" for n in range(len(types)))))
    compiler = ["aarch64-linux-gnu-gcc", "-static"] if emulated else ["cc"]
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread"]
    subprocess.run([*compiler, *flags, "main.c", "model.o"], cwd=folder, check=True)

    def run(*inputs):
        arrays = [*inputs, *(np.zeros(*type_) for type_ in types[len(inputs) :])]
        command = [*["qemu-aarch64", "-cpu", "cortex-a53"] * emulated, "./a.out"]
        data = b"".join(array.tobytes() for array in arrays)
        done = subprocess.run(command, input=data, cwd=folder, capture_output=True, timeout=300)
        if done.returncode:
            raise RuntimeError(f"{done.returncode}: {done.stderr.decode()}")
        start = 0
        for array, is_output in zip(arrays, [i.written for i in program.inputs] + [1] * len(types)):
            if is_output:
                flat = np.frombuffer(done.stdout, array.dtype, array.size, start)
                array[...] = flat.reshape(array.shape)
            start += array.nbytes
        outputs = arrays[len(inputs) :]
        return trim_outputs(program, outputs) if program.run_time_extents else outputs

    return run
