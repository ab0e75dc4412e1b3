"""The capture in progress, for the modules that `context` itself imports."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from tenfuse.tracing.trace import current_trace

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.values.context import TracingContext


def current_context() -> TracingContext:
    return cast("TracingContext", current_trace())
