"""Solves and factorisations of stacks of matrices. `tenfuse.runtime.linalg` defines their results.

All arrays of a routine begin with the same batch axes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tenfuse.ir.dtypes import BOOL, DType
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.sizes import Shape, Size, minimum, product
from tenfuse.ops.batching import Batched, Batching, Operand
from tenfuse.ops.numpy_source import Code, SourceWriter, dtype_source
from tenfuse.ops.routines import Routine
from tenfuse.runtime import linalg
from tenfuse.runtime.library import LibraryCall
from tenfuse.runtime.linalg import LAPACK, Signature

_CALL_GUFUNC = '''def $(name, *operands):
    """The results of one of the gufuncs behind np.linalg, and whether it failed."""
    failures, written = [], [operands[0].copy()] if name == "qr_r_raw" else []
    with np.errstate(all="ignore", invalid="call", call=lambda *_: failures.append(True)):
        results = getattr(np.linalg._umath_linalg, name)(*written or operands)
    return *written, *(results if type(results) is tuple else [results]), np.any(failures)'''

_SUBSTITUTE = '''def $(flags, a, b, integer):
    """LAPACK's trtrs, on transposed matrices: the solutions, and each diagonal's first zero."""
    a, eye = np.tril(a.mT) if flags[0] == "L" else np.triu(a.mT), np.eye(a.shape[-1], dtype=bool)
    a = np.where(eye, 1, a) if flags[2] == "U" else a
    a = {"N": a, "T": a.mT, "C": a.mT.conj()}[flags[1]]
    is_regular = np.logical_and.accumulate(a.diagonal(0, -2, -1) != 0, axis=-1)
    info = ((is_regular.sum(-1) + 1) % (len(eye) + 1)).astype(integer)
    return np.linalg._umath_linalg.solve(a, b.mT).mT, info'''

_ELIMINATIONS = {
    "solve": Signature("nn,nk->nk", "TT->T"),
    "det": Signature("nn->", "T->T"),
    "slogdet": Signature("nn->,", "T->Td"),
    **dict.fromkeys(["inv", "cholesky_lo", "cholesky_up"], Signature("nn->nn", "T->T")),
}
_GUFUNCS = {
    **_ELIMINATIONS,
    **dict.fromkeys(["eigh_lo", "eigh_up"], Signature("nn->n,nn", "T->dT")),
    **dict.fromkeys(["eigvalsh_lo", "eigvalsh_up"], Signature("nn->n", "T->d")),
    "eig": Signature("nn->n,nn", "T->DD"),
    "eigvals": Signature("nn->n", "T->D"),
    "svd": Signature("mn->p", "T->d"),
    "svd_s": Signature("mn->mp,p,pn", "T->TdT"),
    "svd_f": Signature("mn->mm,p,nn", "T->TdT"),
    "qr_r_raw": Signature("mn->mn,p", "T->TT"),
    "qr_reduced": Signature("mn,p->mp", "TT->T"),
    "qr_complete": Signature("mn,n->mm", "TT->T"),
    "lstsq": Signature("mn,mk,->nk,k,,p", "TTd->Tdid"),
}


@dataclass(frozen=True)
class MatrixRoutine(Routine):
    """A routine that treats each item of a batch apart."""

    dtype: DType

    takes_strides: ClassVar[bool] = True
    has_flag: ClassVar[bool] = False  # Whether a last result is one bool for the whole batch.

    @property
    def signature(self) -> Signature:
        raise NotImplementedError

    @property
    def types(self) -> str:
        return self.signature.types.replace("T", self.dtype.char)

    def batch_axes(self, first: Shape) -> Shape:
        """The batch axes, from the shape of the first operand."""
        return first[: -len(self.signature.operands[0])]

    def sizes(self, *operands: ArrayType) -> dict[str, Size]:
        """The extent that each letter of the signature stands for."""
        batch, sizes = self.batch_axes(operands[0].shape), dict[str, Size]()
        for axes, (_, shape) in zip(self.signature.operands, operands, strict=True):
            core = tuple(map(sizes.setdefault, axes, shape[len(batch) :]))
            require(len(core) == len(axes) and shape == (*batch, *core), "operands do not fit")
        return {"p": minimum(sizes.get("m", sizes["n"]), sizes["n"]), **sizes}

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        given, _, wanted = self.types.partition("->")
        require([x.dtype for x in operands] == [*map(np.dtype, given)], f"it takes {given}")
        batch, sizes = self.batch_axes(operands[0].shape), self.sizes(*operands)
        results = [
            ArrayType(np.dtype(letter), (*batch, *(sizes[axis] for axis in axes)))
            for letter, axes in zip(wanted, self.signature.results, strict=True)
        ]
        return results + [ArrayType(BOOL, ())] * self.has_flag

    def work(self, *operands: ArrayType) -> Size:
        return sum(product(x.shape) for x in operands) * (self.sizes(*operands)["n"] + 8)

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        return self.host_function(*operands)

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        *matrices, sides = operands
        if "k" in self.signature.operands[-1] and not any(each.is_batched for each in matrices):
            return self._with_more_columns(batching, [each.value for each in matrices], sides)
        results = batching.append(self, [*map(batching.along, operands)])
        if not self.has_flag:
            return [*map(batching.restored, results)]
        *stacks, failed = results
        # The flag does not say which item failed, and a handler may need to know.
        usual = [*map(batching.restored, stacks), batching.repeated(failed)]
        return batching.unless(failed, node, usual)

    def _with_more_columns(
        self, batching: Batching, matrices: list[Value], sides: Operand
    ) -> Batched:
        """Items that share a matrix are further right-hand sides, so it is factored once."""
        core = self.signature.operands[-1]
        leading = len(sides.shape) - len(core)
        axis = leading + core.index("k")
        results = batching.append(self, [*matrices, batching.folded(sides, axis)])
        return [
            batching.unfolded(result, leading + axes.index("k"), sides.shape[axis])
            if "k" in axes
            else batching.repeated(result)
            for result, axes in zip(results, [*self.signature.results, ""])
        ]

    def _call_of(self, function: Callable[..., Any], *settings: Any) -> LibraryCall:
        arrays = (["array", k] for k in range(len(self.signature.operands)))
        arguments = [*(["value", setting] for setting in settings), *arrays]
        return LibraryCall(f"{function.__module__}.{function.__name__}", arguments, {})


@dataclass(frozen=True)
class Gufunc(MatrixRoutine):
    """The gufunc `function` that `np.linalg` calls, and then whether it failed for any matrix.

    A determinant cannot fail, so its flag means nothing.
    """

    function: str
    is_verbatim: bool = False  # Whether results must have the very rounding and signs of NumPy's.

    has_flag: ClassVar[bool] = True

    @property
    def signature(self) -> Signature:
        return _GUFUNCS[self.function]

    @property
    def overwrites(self) -> bool:
        """Whether the gufunc overwrites its operand, of which the first result is then a copy."""
        return self.function == "qr_r_raw"

    @property
    def may_be_speculated(self) -> bool:
        """Given an infinity, LAPACK's SVD may print a complaint or never end."""
        return not self.function.startswith(("svd", "lstsq"))

    @property
    def label(self) -> str:
        return f"numpy.linalg.{self.function.partition('_')[0]}"

    @property
    def externs(self) -> tuple[str, ...]:
        types = self.types[:-1] if self.overwrites else self.types
        return (f"ufunc:numpy.linalg._umath_linalg:{self.function}:{types}",)

    def work(self, *operands: ArrayType) -> Size:
        return super().work(*operands) * (1 if self.function in _ELIMINATIONS else 32)

    @property
    def host_function(self) -> LibraryCall:
        return self._call_of(linalg.call_gufunc, self.function)

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        arguments = ", ".join([repr(self.function), *map(str, operands)])
        return f"{writer.define('linalg', _CALL_GUFUNC)}({arguments})"

    def __repr__(self) -> str:
        return f"gufunc[{self.function}]"


@dataclass(frozen=True)
class Lapack(MatrixRoutine):
    """The routine `function` of LAPACK, on transposed matrices."""

    function: str
    flags: str = ""  # Its first arguments, which are letters.
    lower: int = 0  # The diagonals below the main one, in a band.
    upper: int = 0
    # Whether it is NumPy's LAPACK, and not SciPy's. Its integers may have 32 bits or 64, so they
    # get room for 64, and an array of them is only for it to read.
    is_numpys: bool = False

    @property
    def types(self) -> str:
        return super().types.replace("i", "l") if self.is_numpys else super().types

    @property
    def signature(self) -> Signature:
        return LAPACK[self.function].signature

    @property
    def takes_strides(self) -> bool:  # type: ignore[override]
        """What LAPACK overwrites is copied anyway, but it reads the rest where that lies."""
        return not LAPACK[self.function].kept

    @property
    def label(self) -> str:
        return "numpy.linalg.solve" if self.is_numpys else f"scipy.linalg.lapack.{self._symbol}"

    @property
    def _symbol(self) -> str:
        return "sdcz"["fdFD".index(self.dtype.char)] + self.function

    @property
    def externs(self) -> tuple[str, ...]:
        if self.is_numpys:  # Its name is one of these, depending on how NumPy was built.
            names = (
                f"scipy_{self._symbol}_64_|scipy_{self._symbol}_|{self._symbol}_64_|{self._symbol}_"
            )
            return (f"export:numpy.linalg._umath_linalg:{names}",)
        return (f"capsule:scipy.linalg.cython_lapack:{self._symbol}",)

    def work(self, *operands: ArrayType) -> Size:
        if self.function in ("gtsv", "gbsv"):
            return 16 * sum(product(x.shape) for x in operands)
        return product(operands[-1].shape) * (operands[-1].shape[-1] + 8)

    @property
    def host_function(self) -> LibraryCall:
        settings = self.externs[0], self.types, self.flags, self.lower, self.upper
        return self._call_of(linalg.call_lapack, self.function, *settings)

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        if self.function != "trtrs":
            return super().to_numpy(writer, *operands)
        (a, b), name = operands, writer.define("solve_triangular", _SUBSTITUTE)
        return f"{name}({self.flags!r}, {a}, {b}, {dtype_source(np.dtype(self.types[-1]))})"

    def __repr__(self) -> str:
        return f"lapack[{', '.join([self.function, *self.flags])}]"


@dataclass(frozen=True)
class Banded(MatrixRoutine):
    """Elimination with partial pivoting, for real matrices with a few diagonals.

    Factoring and solving are apart, so that a loop which solves with one matrix factors it once.
    """

    lower: int
    upper: int

    @property
    def label(self) -> str:
        return "scipy.linalg.solve_banded"

    @property
    def width(self) -> int:
        return self.lower + self.upper + 1

    def sizes(self, *operands: ArrayType) -> dict[str, Size]:
        return {"f": self.width + self.lower + 1, **super().sizes(*operands)}

    def work(self, *operands: ArrayType) -> Size:
        return 8 * product(operands[0].shape)


class BandedFactors(Banded):
    has_flag = True

    @property
    def signature(self) -> Signature:
        return Signature("wn->nf", "T->T")

    @property
    def host_function(self) -> LibraryCall:
        return self._call_of(linalg.factor_banded, self.lower, self.upper)


class BandedSolve(Banded):
    @property
    def signature(self) -> Signature:
        return Signature("nf,n->n", "TT->T")

    @property
    def host_function(self) -> LibraryCall:
        return self._call_of(linalg.solve_banded, self.lower, self.upper)
