"""Small programs in handwritten LLVM IR, for testing the runtime without the compiler."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import tenfuse
from tenfuse.backends.cpu.support import support_object
from tenfuse.backends.cpu.target import compile_object, host_target
from tenfuse.runtime import CompiledProgram, OutputSpec, ParameterSpec
from tenfuse.runtime.native import RunContext

F64, I64 = np.dtype(np.float64), np.dtype(np.int64)


def program(body, definitions="", target=None, **description):
    """`body` sees the slots as %s0, %s1 and so on, and the context's fields by name."""
    target = target or host_target()
    slots = sum(len(description.get(part, ())) for part in ("inputs", "outputs", "constants"))
    slots += any(None in output.shape for output in description.get("outputs", ()))
    sources = [(f"s{n}", "slots", n) for n in range(slots)]
    fields = ["arena", "parallel", "pool", "host", "interrupt"]
    sources += [(field, "context", n) for n, field in enumerate(fields)]
    loads = "\n".join(
        f"%{name}.at = getelementptr ptr, ptr %{base}, i64 {n}\n%{name} = load ptr, ptr %{name}.at"
        for name, base, n in sources
    )
    text = f"""{definitions}
    define internal ptr @reserve(ptr %context) {{
      %allocate.at = getelementptr i8, ptr %context, i64 {RunContext.allocate.offset}
      %threads.at = getelementptr i8, ptr %context, i64 {RunContext.threads.offset}
      %blocks.at = getelementptr i8, ptr %context, i64 {RunContext.blocks.offset}
      %allocate = load ptr, ptr %allocate.at
      %threads = load i64, ptr %threads.at
      %blocks = load ptr, ptr %blocks.at
      %private = mul i64 %threads, {description.get("private_bytes", 0)}
      %bytes = add i64 %private, {description.get("shared_bytes", 0)}
      call i32 %allocate(ptr %context, i64 0, i64 %bytes, i64 0)
      %arena = load ptr, ptr %blocks
      store ptr %arena, ptr %context
      ret ptr %arena
    }}
    define i32 @tenfuse_main(ptr %slots, ptr %context) {{
    entry:
      {"call ptr @reserve(ptr %context)" if "%arena" in body else ""}
      {loads}
      %details = getelementptr ptr, ptr %context, i64 5
      {body}
    }}"""
    code, support = compile_object(text, target), support_object(target)
    return CompiledProgram(
        device="cpu", target=target.cpu, code=code, support=support, **description
    )


def fixed_output(shape, dtype=F64):
    return OutputSpec("result", dtype, shape, shape)


def words(name, values):
    """IR that defines %name as an array of these i64s."""
    stores = (
        f"%{name}.{n} = getelementptr i64, ptr %{name}, i64 {n}\nstore i64 {v}, ptr %{name}.{n}"
        for n, v in enumerate(values)
    )
    return "\n".join([f"%{name} = alloca [{len(values)} x i64]", *stores])


def accumulate(size=4, stride=1):
    """`total += x; return total * weights`, where `x` has this stride and weights are 1, 2, ..."""
    body = f"""
      br label %loop
    loop:
      %i = phi i64 [0, %entry], [%next, %loop]
      %j = mul i64 %i, {stride}
      %total.at = getelementptr double, ptr %s0, i64 %i
      %x.at = getelementptr double, ptr %s1, i64 %j
      %result.at = getelementptr double, ptr %s2, i64 %i
      %weight.at = getelementptr double, ptr %s3, i64 %i
      %total = load double, ptr %total.at
      %x = load double, ptr %x.at
      %weight = load double, ptr %weight.at
      %sum = fadd double %total, %x
      %result = fmul double %sum, %weight
      store double %sum, ptr %total.at
      store double %result, ptr %result.at
      %next = add i64 %i, 1
      %more = icmp slt i64 %next, {size}
      br i1 %more, label %loop, label %done
    done:
      ret i32 0"""
    inputs = (
        ParameterSpec("total", F64, (size,), (1,), written=True),
        ParameterSpec("x", F64, (size,), (stride,)),
    )
    weights = np.arange(1.0, size + 1)
    return program(body, inputs=inputs, outputs=(fixed_output((size,)),), constants=(weights,))


def child_environment(**variables):
    """For a process that imports this module, and the same tenfuse as this one."""
    roots = Path(__file__).parents[1], Path(tenfuse.__file__).parents[1]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, roots))} | variables


def run_python(source, **environment):
    """Runs a script in a fresh process that can import this module, and returns its output."""
    variables = child_environment(**environment)
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
