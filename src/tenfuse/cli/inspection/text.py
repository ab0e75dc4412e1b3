"""The facts about an engine, as lines for a terminal."""

from pathlib import PurePath

from tenfuse.cli.console import size_text
from tenfuse.cli.inspection.facts import Facts
from tenfuse.cli.shapes import shape_text

_LARGEST_LISTED = 5


def summary(facts: Facts) -> list[str]:
    settings = ", ".join(filter(None, (facts["device"], facts["target"], facts["precision"])))
    lines = [f"{facts['file']}: {size_text(facts['file_bytes'])}, for {settings}"]
    for kind in ("input", "output"):
        lines += [f"  {kind:<8}{each['name']}: {type_text(each)}" for each in facts[f"{kind}s"]]
    lines += [f"  {'size':<8}{d['name']}: {range_text(d)}" for d in facts["dims"]]
    lines.append(
        f"  {facts['kernel_count']} kernels, {size_text(facts['weight_bytes'])} of weights, "
        f"{size_text(facts['scratch_bytes'])} of scratch memory{sizes_text(facts)}"
    )
    if facts["state_bytes"]:
        lines.append(f"  {size_text(facts['state_bytes'])} of state, which each call advances")
    return lines


def report(facts: Facts) -> list[str]:
    memory, profile = facts["memory"], facts["profile"]
    arena = [each for each in memory["buffers"] if each["space"] in ("shared", "private")]
    lines = [*summary(facts), "", f"Memory plan{sizes_text(facts)}"]
    lines.append(
        f"  {size_text(memory['shared_bytes'])} shared, and {size_text(memory['private_bytes'])} "
        f"for each thread, hold {len(arena)} temporaries of "
        f"{size_text(sum(each['nbytes'] for each in arena))} in all"
    )
    for each in sorted(arena, key=lambda each: -each["nbytes"])[:_LARGEST_LISTED]:
        lines.append(
            f"  {size_text(each['nbytes']):>10} at {each['space']} + {each['place']:<11} "
            f"k{each['first_kernel']} to k{each['last_kernel']}, {type_text(each)}"
        )
    lines += [f"  {heap}"] if (heap := heap_text(memory)) else []
    timing = f"{'ms':>9} {'share':>6} {'GFLOP/s':>8} {'GB/s':>7}" if profile else ""
    lines += ["", "Kernels", f"{timing} {'MFLOP':>9} {'moved':>10}  name, loops and source"]
    for kernel in facts["kernels"]:
        if profile:
            flops, moved = (giga(kernel[f"{unit}_per_second"]) for unit in ("flops", "bytes"))
            timing = (
                f"{milliseconds(kernel['seconds']):>9} {kernel['share']:6.1%} {flops:>8} {moved:>7}"
            )
        lines.append(
            f"{timing} {kernel['flops'] / 1e6:9.2f} {size_text(kernel['bytes_moved']):>10}  "
            f"{kernel['name']}  {shape_text(kernel['extents'])}  {_places(kernel)}".rstrip()
        )
    if profile:
        lines.append(f"{milliseconds(profile['seconds']):>9} ms in all, {conditions(facts)}")
    return lines


def range_text(dim: Facts) -> str:
    limits = f"{dim['min']} or more" if dim["max"] is None else f"{dim['min']} to {dim['max']}"
    return limits if dim["typical"] is None else f"{limits}, typically {dim['typical']}"


def sizes_text(facts: Facts) -> str:
    """The sizes that the figures are for, as the end of a sentence."""
    sizes = ", ".join(f"{name} = {size}" for name, size in facts["sizes"].items())
    return sizes and f" at {sizes}"


def heap_text(memory: Facts) -> str:
    count = sum(each["space"] == "heap" for each in memory["buffers"])
    return f"The heap gives memory to {count} more, whose sizes only a run finds" if count else ""


def conditions(facts: Facts) -> str:
    """The conditions under which the profile was measured."""
    shapes = facts["profile"]["input_shapes"].items() if facts["dims"] else ()
    sizes = "".join(f", with {name} {shape_text(shape)}" for name, shape in shapes)
    threads = f"{facts['threads']} threads" if facts["threads"] > 1 else "1 thread"
    return f"on {'the GPU' if facts['device'] == 'cuda' else threads}{sizes}"


def type_text(array: Facts) -> str:
    written = ", written" if array.get("written") else ""
    return f"{array['dtype']} {shape_text(array['shape'])}" + written


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.{3 if seconds >= 1e-5 else 5}f}"


def giga(rate: float | None) -> str:
    return "-" if rate is None else f"{rate / 1e9:.1f}"


def _places(kernel: Facts) -> str:
    places = [f"{PurePath(each['file']).name}:{each['line']}" for each in kernel["sources"]]
    return " ".join(places[:2]) + (f" and {len(places) - 2} more" if places[2:] else "")
