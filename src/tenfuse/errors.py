"""The errors and warnings that users see."""


class UnsupportedError(Exception):
    """The program is valid, but tenfuse cannot compile it."""


class FallbackWarning(UserWarning):
    """Something could not be compiled, and runs eagerly instead."""


class RecompileWarning(UserWarning):
    """An engine file's code cannot run here, so its graph is compiled again."""


class EngineError(Exception):
    """Compiled code cannot be loaded or run on this machine."""
