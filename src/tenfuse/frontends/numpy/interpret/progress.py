"""`tqdm`'s progress bars. Compiled code counts the trips, and tells the real bar now and then."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.decompositions.basics import full
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host.emit import effect_once, emit_call
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.reporting import report
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.scalars import truth
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.frontends.numpy.values.unions import union_of
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType
from tenfuse.tracing.number import FakeNumber

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.loops import LoopStatement

_NEVER = 2**62
_REPORTS = {
    *("set_description", "set_description_str", "set_postfix", "set_postfix_str"),
    *("refresh", "clear", "unpause", "write"),
}


def is_bar_class(cls: Any) -> bool:
    """Whether `cls` is one of `tqdm`'s own. A subclass of the user's may run any code."""
    base = getattr(sys.modules.get("tqdm.std"), "tqdm", ())
    return isinstance(cls, type) and cls.__module__.startswith("tqdm.") and issubclass(cls, base)


class ProgressBar(OpaqueObject):
    """A bar that the program has made. The real one is never given the items, only their count."""

    def __init__(self, cls: type, /, iterable: Any = None, *args: Any, **keywords: Any) -> None:
        super().__init__(cls(disable=True), None, "a progress bar")
        interpreter = current_interpreter()
        self.items, self.region = iterable, interpreter.region
        settings = dict(zip(("desc", "total"), args)) | keywords
        if settings.get("total") is None and hasattr(type_of(iterable), "__len__"):
            settings["total"] = interpreter.calls.call(len, iterable)
        if len(args) > 2:
            raise FinalRefusal("tqdm has more than three positional arguments: name the others")
        self.total, self.is_disabled = settings.get("total"), settings.get("disable") is True
        # The steps that the real bar has not been told of, and how many may gather.
        self._untold, self._due = full((), np.int64(0)), full((), np.int64(1))
        self._is_counting = self._is_asked = self._is_reset = False
        operands, slot = Operands(settings), interpreter.slot_of(self, is_leaving=False)

        def run(*arrays: Any) -> None:
            bar = effect_once(cls, (), operands.real(arrays), remake=_restarted)
            operands.objects()[slot] = bar
            if transaction := TRANSACTION.get():
                transaction.history.unclosed[id(bar)] = bar

        emit_call("tqdm", run, operands, ())
        if self.region is interpreter.graph:
            interpreter.at_end.append(self.before_use)

    def _emit(self, label: str, function: Any, *args: Any, results: Any = ()) -> Any:
        """Emits `function(bar, *args)`, which a second run makes again."""
        operands, slot = Operands(args), current_interpreter().slot_of(self, is_leaving=False)

        def run(*arrays: Any) -> list[Any]:
            return [function(operands.objects()[slot], *operands.real(arrays))]

        return emit_call(f"tqdm.{label}", run, operands, results)

    def _tell(self) -> None:
        (due,) = self._emit("update", _advance, self._untold[()], results=[ArrayType(INT64, ())])
        self._untold[...], self._due[...] = 0, FakeNumber(due)

    def before_use(self) -> None:
        if self._is_counting:
            current_interpreter().choose(truth(self._untold != 0), self._tell, lambda: None)

    def before_leaving(self, storages: Container[Any] = ()) -> None:
        if self.items is not None:
            raise FinalRefusal("a progress bar over items leaves compiled code: loop over it there")

    def step(self, n: Any = 1) -> None:
        if not self.is_disabled:
            self._is_counting = True
            self._untold[...] += n
            current_interpreter().choose(truth(self._untold >= self._due), self._tell, lambda: None)

    def update(self, n: Any = 1) -> None:
        """Steps gather only in a bar that is sure to be told of the last ones."""
        is_int = union_of(n).types == (int,)
        if self.is_disabled or (is_int and self.region is current_interpreter().graph):
            self.step(n)
        else:
            self.before_use()
            self._emit("update", lambda bar, n: bar.update(n), n)

    def close(self, *_: None) -> None:
        self._emit("close", _close, self._untold[()])
        self._untold[...] = 0

    def reset(self, total: Any = None) -> None:
        self.before_use()
        self._emit("reset", lambda bar, total: bar.reset(total), total)
        self._due[...] = 1
        self._is_reset |= total is not None
        if self._is_reset and self._is_asked:
            self.refuse()

    def attribute(self, name: str) -> Any:
        own: dict[str, Any] = {"update": self.update, "reset": self.reset, "close": self.close}
        own |= {"__enter__": lambda: self, "__exit__": self.close}
        if name == "n":
            self.before_use()
            return FakeNumber(self._emit("n", _count, results=[ArrayType(INT64, ())])[0])
        if name in own:
            return own[name]
        return method_of(self, name) or self.refuse()

    def is_true(self) -> Any:
        if self.total is None or self._is_reset:
            self.refuse()
        self._is_asked = True
        return self.total > 0

    def run_loop(self, statement: LoopStatement) -> None:
        Tracked(self, self._taken()).run_loop(statement)

    def __iter__(self) -> Iterator[Any]:
        return iter(Tracked(self, self._taken()))

    def _taken(self) -> Any:
        if isinstance(self.items, Iterator) and self.region is not current_interpreter().region:
            raise UnsupportedError("an iterator, in a loop or branch on run-time values")
        return self.items


class Tracked(OpaqueObject):
    """Items that advance a bar, as those of `tqdm(x)` and `enumerate(tqdm(x))` do."""

    def __init__(self, bar: ProgressBar, items: Any) -> None:
        super().__init__(bar.sample, None, "an iterator over a progress bar")
        self.bar, self.items, self.region = bar, items, current_interpreter().region

    def before_use(self, storages: Container[Any] = ()) -> None:
        self.refuse()

    before_leaving = before_use

    def _taken(self) -> Any:
        if self.region is not current_interpreter().region:
            raise UnsupportedError("an iterator, in a loop or branch on run-time values")
        return self.items

    def run_loop(self, statement: LoopStatement) -> None:
        """Runs a `for` statement. A step is counted when the next item is asked for, as eagerly."""
        flow, bar, items = current_interpreter().flow, self.bar, self._taken()
        owed = full((), np.int64(0))

        def body(item: Any) -> None:
            bar.step(owed[()])
            owed[...] = 1
            statement.body(item)

        def exhausted() -> None:
            bar.step(owed[()])
            if statement.otherwise:
                bar.close()
                statement.otherwise()

        ticking = statement if bar.is_disabled else replace(statement, body=body)
        if exit_ := flow.run(partial(replace(ticking, otherwise=exhausted).run_for, items)):
            bar.close()
        flow.resume(exit_)

    def __iter__(self) -> Iterator[Any]:
        for item in self._taken():
            yield item
            self.bar.step()
        self.bar.close()


def through_bar(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """`enumerate` or `zip`, whose arguments may be bars."""
    for position, x in enumerate(args):
        if isinstance(x, ProgressBar | Tracked):
            inner = *args[:position], x._taken(), *args[position + 1 :]
            bar = x.bar if isinstance(x, Tracked) else x
            return Tracked(bar, through_bar(function, *inner, **keywords))
    return function(*args, **keywords)


def method_of(owner: Any, name: str) -> Callable[..., Any] | None:
    """A method that only reports, of a class of bars or of any bar; else None."""
    if is_bar_class(owner) and name == "write":
        return lambda *args, **keywords: report("tqdm.write", owner.write, args, keywords)
    # A second run starts the program's own bars again, and skips the steps of any other.
    is_outer = isinstance(owner, OpaqueObject) and owner.source and is_bar_class(type_of(owner))
    names = {*_REPORTS, "update", "reset", "close"} if is_outer else _REPORTS
    if (is_outer or isinstance(owner, ProgressBar)) and name in names:
        return lambda *args, **keywords: report(f"tqdm.{name}", (owner, name), args, keywords)
    return None


def _advance(bar: Any, steps: Any) -> int:
    """Tells the bar of `steps`. Returns how many more it can do without, at the present rate."""
    bar.update(int(steps))
    if bar.disable:
        return _NEVER
    since, seconds = bar.n - bar.last_print_n, time.time() - bar.last_print_t
    per_print = since * bar.mininterval / seconds if since and seconds > 0 else bar.miniters
    # At most doubling the count keeps a few quick first trips from silencing the bar.
    return max(1, int(min(per_print / 2, bar.n - bar.initial, _NEVER))) if bar.mininterval else 1


def _count(bar: Any) -> int:
    if not isinstance(bar.n, int):
        raise UnsupportedError("the count of a progress bar is read, and is no int: count in ints")
    return bar.n


def _close(bar: Any, steps: Any) -> None:
    if not bar.disable:
        bar.n += int(steps)
    bar.close()
    if transaction := TRANSACTION.get():
        transaction.history.unclosed.pop(id(bar), None)


def _restarted(bar: Any, /, iterable: Any = None, *args: Any, **keywords: Any) -> Any:
    """The bar for a second run: the same one from its start, or a silent one if it has closed."""
    if bar.disable:
        return sys.modules["tqdm.std"].tqdm(iterable, *args, **keywords | {"file": io.StringIO()})
    bar.iterable = iterable
    bar.n = bar.last_print_n = bar.initial
    return bar
