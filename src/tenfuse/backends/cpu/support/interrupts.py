"""Lets Ctrl-C stop a run, by a signal handler that sets the flag which the code polls.

The handler stands for one run only, since notebooks and event loops keep installing their own.
Setting it takes two system calls, which is more than many runs do. So once a program's runs have
proved short, a *watcher* thread sets it instead, when it finds the same run on two of its ticks.
Only the main thread listens, so one word tells the watcher all: an even number between runs, which
each run makes odd while it lasts, or one of the states below.
"""

from signal import SIGINT

from tenfuse.backends.cpu.llvm import Module, Vec
from tenfuse.backends.cpu.support.builder import Code, Word
from tenfuse.cost_model.fixed import (
    RUNS_BEFORE_WATCHING,
    WATCHER_IDLE_TICKS,
    WATCHER_TICK_MICROSECONDS,
)
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.runtime.native import Workspace

_NO_WATCHER, _ARMING, _ARMED, _FIRST = 0, -1, -3, 2
_ACTION_WORDS = 32  # A struct sigaction: the handler, and then a mask and flags that may be zero.

INTERRUPT_GLOBALS = f"""
@interrupted = internal global i32 0, align 64
@never = internal constant i32 0
@replaced_action = internal global [{_ACTION_WORDS} x i64] zeroinitializer
"""


def define_interrupts(module: Module) -> None:
    """Defines `execute(workspace)`, which gives the status of `execute_with_flag`."""
    _define_handler(module)
    _define_watcher(module)
    _define_execute(module)


def _state(code: Code) -> Vec:
    address = code.pointer(code.globals.at("watched"))
    return Vec(
        code.function, code.function.emit(f"load atomic i64, ptr {address} acquire, align 8"), INT64
    )


def _set_state(code: Code, value: Word) -> None:
    address = code.pointer(code.globals.at("watched"))
    code.function.do(f"store atomic {code.word(value).typed}, ptr {address} release, align 8")


def _changed(code: Code, old: Word, new: Word) -> Vec:
    """Whether the state was still `old`, and so is now `new`."""
    function, address = code.function, code.pointer(code.globals.at("watched"))
    operands = f"ptr {address}, {code.word(old).typed}, {code.word(new).typed}"
    swap = function.emit(f"cmpxchg {operands} acq_rel acquire")
    return Vec(function, function.emit(f"extractvalue {{ i64, i1 }} {swap}, 1"), BOOL)


def _define_handler(module: Module) -> None:
    # Python hears of the signal too, so it is not lost if the program ends without polling.
    code = Code(module, "on_interrupt", 0)
    code.function.do("store atomic i32 1, ptr @interrupted monotonic, align 4")
    code.finish(code.call("PyErr_SetInterrupt"))

    code = Code(module, "install_handler", 1)
    ours = code.stack(code.address_of("@on_interrupt"), *[0] * (_ACTION_WORDS - 1))
    code.finish(code.call("sigaction", int(SIGINT), ours, code.arguments[0]))

    # It is false in a thread other than the main one, and under the user's own signal handler.
    code = Code(module, "ctrl_c_would_raise", 0)
    shared = code.globals
    with code.branch(code.call("PyThread_get_thread_ident").ne(shared.main_thread)):
        code.leave(0)
    handler = code.call("PyObject_Vectorcall", shared.getsignal, shared.at("sigint"), 1, 0)
    code.call("PyErr_Clear")
    code.call("Py_DecRef", handler)
    code.finish(handler.eq(shared.default_handler))


def _define_watcher(module: Module) -> None:
    """The thread, which ends when runs have ceased, and what starts it."""
    code = Code(module, "watch", 1)
    with code.function.repeat([code.word(_NO_WATCHER), code.word(0)]) as loop:
        last, ticks = loop.values
        code.call("usleep", WATCHER_TICK_MICROSECONDS)
        state = _state(code)
        is_same, is_running = state.eq(last) & (state > 0), (state & 1).ne(0)
        with code.branch(is_same & is_running), code.branch(_changed(code, state, _ARMING)):
            code.call("install_handler", code.address_of("@replaced_action"))
            _set_state(code, _ARMED)
        with code.branch(is_same & ~is_running & (ticks >= WATCHER_IDLE_TICKS)):
            code.leave_if(_changed(code, state, _NO_WATCHER), 0)
        loop.values = [state, is_same.select(ticks + 1, 0)]
    code.finish(0)

    code = Code(module, "start_watcher", 0)
    thread = code.stack(0)
    with code.branch(code.call("pthread_create", thread, 0, code.address_of("@watch"), 0).eq(0)):
        code.call("pthread_detach", code.load(thread))
        _set_state(code, _FIRST)
    code.finish(0)


def _define_execute(module: Module) -> None:
    code = Code(module, "execute", 1)
    workspace = code.record(Workspace, code.arguments[0])

    def run(flag: str = "@interrupted") -> Vec:
        return code.call("execute_with_flag", workspace.address, code.address_of(flag))

    with code.branch(code.load(workspace.interruptible) <= 0):
        code.leave(run("@never"))
    with code.branch(code.call("ctrl_c_would_raise").eq(0)):
        code.leave(run("@never"))
    with code.branch((_state(code) & 1).ne(0), rare=True):  # It is inside a run that is watched.
        code.leave(run())
    code.function.do("store atomic i32 0, ptr @interrupted monotonic, align 4")
    runs = workspace.listening_runs
    workspace.set(listening_runs=runs + 1)
    # A host call could set a handler of its own just as the watcher does.
    with code.branch((runs >= RUNS_BEFORE_WATCHING) & workspace.has_host_calls.eq(0)):
        with code.branch(_state(code).eq(_NO_WATCHER), rare=True):
            code.call("start_watcher")
        idle = _state(code)
        with code.branch(idle.ne(_NO_WATCHER)), code.branch(_changed(code, idle, idle + 1)):
            status = run()
            with code.branch(~_changed(code, idle + 1, idle + 2), rare=True):
                with code.function.repeat() as waiting:
                    waiting.leave_if(_state(code).ne(_ARMING))
                    code.call("sched_yield")
                with code.branch(_state(code).eq(_ARMED)):  # After a fork it is not.
                    code.call("sigaction", int(SIGINT), code.address_of("@replaced_action"), 0)
                    _set_state(code, idle + 2)
                workspace.set(listening_runs=0)
            code.leave(status)
    theirs = code.stack(length=_ACTION_WORDS)
    code.call("install_handler", theirs)
    status = run()
    code.call("sigaction", int(SIGINT), theirs, 0)
    code.finish(status)
