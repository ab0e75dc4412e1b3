"""The generated code of one version of the source, kept in a cache folder."""

import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

ROOT = Path(__file__).parents[2]

# What a dump depends on, besides tenfuse's source and the target.
_DEFINITIONS = ("codegen/programs", "codegen/recording", "gradients", "models", "suites")
_PACKAGES = ("numpy", "torch", "transformers", "demucs")


@dataclass(frozen=True)
class Dump:
    """A folder with a file for each program that compiled."""

    folder: Path

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.txt"

    def failure(self, name: str) -> str | None:
        if self.path(name).exists():
            return None
        reason = self.path(name).with_suffix(".error")
        return reason.read_text("utf-8").splitlines()[0] if reason.exists() else "it crashed"


def is_commit(name: str) -> bool:
    command = ["git", "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"]
    return subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0


def dump(
    commit: str | None,
    names: Sequence[str],
    target: str,
    suites: tuple[Path | None, Path | None],
    cache: Path,
) -> Dump:
    """Compiles those of the programs that `cache` lacks. No `commit` means the working tree."""
    with tempfile.TemporaryDirectory() as scratch:
        source = _copy_source(commit, Path(scratch))
        result = Dump(cache.resolve() / _key(source) / target)
        if missing := [name for name in names if not result.path(name).exists()]:
            print(f"Compiling {len(missing)} with {commit or 'the working tree'}", file=sys.stderr)
            for name in missing:
                result.path(name).with_suffix(".error").unlink(missing_ok=True)
            checkouts = [suite.resolve() if suite else "" for suite in suites]
            child = [sys.executable, "-m", "benchmarks.codegen.recording", source, result.folder]
            environment = _environment(source, target)
            subprocess.run([*child, *checkouts, *missing], cwd=ROOT, env=environment)
    return result


def _copy_source(commit: str | None, scratch: Path) -> Path:
    """The working tree is copied too, so that it can be edited meanwhile."""
    if commit is None:
        shutil.copytree(ROOT / "src", scratch / "src")
    else:
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    return scratch / "src"


def _key(source: Path) -> str:
    """A digest of the contents, so that a working tree's dump serves once it is committed."""
    parts: list[str | bytes] = [llvm.get_host_cpu_name(), *_versions(_PACKAGES)]
    parts += [(ROOT / f"benchmarks/{module}.py").read_bytes() for module in _DEFINITIONS]
    for file in sorted(source.rglob("*.py")):
        parts += [str(file.relative_to(source)), file.read_bytes()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _versions(packages: Iterable[str]) -> Iterable[str]:
    for package in packages:
        with suppress(importlib.metadata.PackageNotFoundError):
            yield f"{package} {importlib.metadata.version(package)}"


def _environment(source: Path, target: str) -> dict[str, str]:
    """The user's own settings of tenfuse are left out, since the cache's key does not hold them."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("TENFUSE_", "TRITON_"))}
    return kept | {
        "PYTHONPATH": str(source),
        "TENFUSE_DEVICE": "cuda" if target.startswith("sm_") else "cpu",
        "TENFUSE_TARGET": target,
        # Folded weights are compared bit for bit, and BLAS's sums depend on its threads.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
