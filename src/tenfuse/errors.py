"""The errors and warnings that users see."""


class UnsupportedError(Exception):
    """The program is valid, but tenfuse cannot compile it."""


class FinalRefusal(UnsupportedError):
    """A call, statement or object that no unrolling and no other plan would make compile."""


class CaughtError(UnsupportedError):
    """A run has raised an exception that the program catches, but the code was not compiled to."""


class LimitError(UnsupportedError, OverflowError):
    """A number or a size exceeds the bound that the code was compiled for."""


class FallbackWarning(UserWarning):
    """Something could not be compiled, and runs eagerly instead."""


class RecompileWarning(UserWarning):
    """An engine file's code cannot run here, so its graph is compiled again."""


class EngineError(Exception):
    """Compiled code cannot be loaded or run on this machine."""


class MismatchError(AssertionError):
    """A function's compiled and eager forms disagree, first at this `line` and in this `kernel`."""

    def __init__(self, difference: str, file: str, line: int, kernel: str | None) -> None:
        super().__init__(difference, file, line, kernel)
        self.difference, self.file, self.line, self.kernel = difference, file, line, kernel

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in the kernel {self.kernel}: {self.difference}"
