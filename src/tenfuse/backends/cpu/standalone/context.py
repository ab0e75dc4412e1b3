"""An exported program's context: how it is made and destroyed, and how a run gets memory."""

import ctypes
import errno
from collections.abc import Sequence
from functools import partial

from tenfuse.backends.cpu.context import as_integer, field
from tenfuse.backends.cpu.llvm import INT32, Function, Module, Vec
from tenfuse.backends.cpu.standalone.blocks import contents_of, define_grow, grow_block, release
from tenfuse.backends.cpu.standalone.libc import (
    CLOSE_ON_EXEC,
    call_c,
)
from tenfuse.backends.cpu.standalone.preconditions import (
    NO_MEMORY,
    NULL_POINTER,
    refuse_if,
    return_if,
)
from tenfuse.backends.cpu.standalone.signature import Signature
from tenfuse.backends.cpu.standalone.state import ExportedState, StoredArray
from tenfuse.ir.dtypes import INT64
from tenfuse.runtime.native import RunContext
from tenfuse.runtime.outputs import output_buffers
from tenfuse.runtime.threads import MAX_THREADS


class ExportedContext:
    """The runtime's `RunContext`, and after it tables of words.

    The table of blocks has a further row for each output. That is the context's own memory if the
    output is lent, and otherwise the room that the caller has given it.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature, self.program = signature, (program := signature.program)
        self._first_constant = len(program.inputs) + len(output_buffers(program))
        lengths = {
            "weights": 1,
            "owners": 1,  # Points to the number of contexts that share the weights.
            "never": 1,  # The flag for Ctrl-C.
            "sizes": len(program.variables),
            "blocks": 2 * (program.blocks + len(program.outputs)),
            "state": ExportedState.words(signature),
            "slots": self._first_constant + len(program.constants),
        }
        self._starts, self._nbytes = {}, ctypes.sizeof(RunContext)
        for table, length in lengths.items():
            self._starts[table] = self._nbytes
            self._nbytes += 8 * length
        self.state = ExportedState(signature, self._starts["state"])

    def word(self, function: Function, context: str, table: str, position: int = 0) -> str:
        return function.address(context, self._starts[table] + 8 * position)

    def output_row(self, function: Function, context: str, position: int) -> str:
        return self.word(function, context, "blocks", 2 * (self.program.blocks + position))

    def define(
        self,
        module: Module,
        name: str,
        weights_bytes: int,
        offsets: Sequence[int],
        state: tuple[Sequence[StoredArray], Sequence[StoredArray]],
    ) -> None:
        """Defines the header's functions but `run` and `extents`.

        `state` says where the weights file has the state as built, and as exported.
        """
        define_grow(module)
        self._define_allocate(module)
        self.state.define(module)
        _define_disown(module, weights_bytes)
        self._define_destroy(module, name)
        self._define_open(module, name, offsets)
        self._define_create(module, name, weights_bytes, state[1])
        self._define_clone(module, name)
        self._define_reset(module, name, state[0])
        for suffix, mapped in (("create", "false"), ("create_mapped", "true")):
            create = module.function(f"{name}_{suffix}", ["ptr", "i32"], "ptr")
            path, threads = create.arguments
            context = create.emit(f"call ptr @create(ptr {path}, i32 {threads}, i1 {mapped})")
            create.do(f"ret ptr {context}")

    def _define_create(
        self, module: Module, name: str, weights_bytes: int, state: Sequence[StoredArray]
    ) -> None:
        create = module.function("create", ["ptr", "i32", "i1"], "ptr", internal=True)
        path, count, mapped = create.arguments
        threads = Vec(create, count, INT32).convert("sext", INT64)
        with create.branch((threads < 1) | (threads > MAX_THREADS)):
            _fail(create, errno.EINVAL)
        file = call_c(create, "i32", "open", f"ptr {path}", f"i32 {CLOSE_ON_EXEC}")
        return_if(create, Vec(create, file, INT32) < 0, "ptr null")
        weights = create.emit(f"call ptr @weights(i32 {file}, i1 {mapped})")
        call_c(create, "i32", "close", f"i32 {file}")
        return_if(create, as_integer(create, weights).eq(0), "ptr null")
        owners = call_c(create, "ptr", "malloc", "i64 8")
        with create.branch(as_integer(create, owners).eq(0)):
            call_c(create, "i32", "munmap", f"ptr {weights}", f"i64 {weights_bytes}")
            _fail(create, errno.ENOMEM)
        create.store(owners, create.constant(1))
        context = create.emit(f"call ptr @opened(ptr {weights}, ptr {owners}, {threads.typed})")
        create.do(f"call void @disown(ptr {weights}, ptr {owners})")
        with create.branch(as_integer(create, context).eq(0)):
            _fail(create, errno.ENOMEM)
        self.state.load(create, context, weights, state, partial(_abandon, create, name, context))
        create.do(f"ret ptr {context}")

    def _define_clone(self, module: Module, name: str) -> None:
        clone = module.function(f"{name}_clone", ["ptr"], "ptr")
        (source,) = clone.arguments
        with clone.branch(as_integer(clone, source).eq(0)):
            _fail(clone, errno.EINVAL)
        threads = clone.load(field(clone, source, "threads"), INT64)
        context = clone.emit(f"call ptr @opened({self._shared(clone, source)}, {threads.typed})")
        with clone.branch(as_integer(clone, context).eq(0)):
            _fail(clone, errno.ENOMEM)
        self.state.copy(clone, context, source, partial(_abandon, clone, name, context))
        clone.do(f"ret ptr {context}")

    def _define_reset(self, module: Module, name: str, state: Sequence[StoredArray]) -> None:
        reset = module.function(f"{name}_reset", ["ptr"], "i32")
        (context,) = reset.arguments
        refuse_if(reset, as_integer(reset, context).eq(0), NULL_POINTER)
        weights = reset.emit(f"load ptr, ptr {self.word(reset, context, 'weights')}")
        self.state.load(reset, context, weights, state, partial(refuse_if, reset, status=NO_MEMORY))
        reset.do("ret i32 0")

    def _shared(self, function: Function, context: str) -> str:
        """The weights and the count of their owners, as operands."""
        words = (self.word(function, context, table) for table in ("weights", "owners"))
        return ", ".join(f"ptr {function.emit(f'load ptr, ptr {word}')}" for word in words)

    def _define_open(self, module: Module, name: str, offsets: Sequence[int]) -> None:
        """`ptr @opened(ptr weights, ptr owners, i64 threads)` is a context with no state yet."""
        create = module.function("opened", ["ptr", "ptr", "i64"], "ptr", internal=True)
        weights, owners, count = create.arguments
        threads = Vec(create, count, INT64)
        context = call_c(create, "ptr", "calloc", "i64 1", f"i64 {self._nbytes}")
        return_if(create, as_integer(create, context).eq(0), "ptr null")
        create.emit(f"atomicrmw add ptr {owners}, i64 1 acq_rel")
        create.do(f"store ptr {owners}, ptr {self.word(create, context, 'owners')}")
        pointers = {
            "parallel": "@tenfuse.parallel",
            "pool": field(create, context, "threads"),
            "interrupt": self.word(create, context, "never"),
            "sizes": self.word(create, context, "sizes"),
            "blocks": self.word(create, context, "blocks"),
            "allocate": "@allocate",
        }
        for member, pointer in pointers.items():
            create.do(f"store ptr {pointer}, ptr {field(create, context, member)}")
        create.store(field(create, context, "threads"), threads)
        create.do(f"store ptr {weights}, ptr {self.word(create, context, 'weights')}")
        for slot, offset in enumerate(offsets, start=self._first_constant):
            constant = create.address(weights, offset)
            create.do(f"store ptr {constant}, ptr {self.word(create, context, 'slots', slot)}")

        # An arena of a fixed size is made now, so that no run asks the system for it.
        shared, private = self.program.shared_bytes, self.program.private_bytes
        if isinstance(shared, int) and isinstance(private, int):
            status = grow_block(create, pointers["blocks"], threads * private + shared)
            _abandon(create, name, context, status.ne(0))
        create.do(f"ret ptr {context}")

    def _define_destroy(self, module: Module, name: str) -> None:
        destroy = module.function(f"{name}_destroy", ["ptr"])
        (context,) = destroy.arguments
        return_if(destroy, as_integer(destroy, context).eq(0), "void")
        with destroy.loop(0, self.program.blocks) as loop:
            table = self.word(destroy, context, "blocks")
            release(destroy, destroy.address(table, loop.index * 2, INT64))
        for output in self.signature.outputs:
            if output.is_lent:
                release(destroy, self.output_row(destroy, context, output.position))
        self.state.release(destroy, context)
        destroy.do(f"call void @disown({self._shared(destroy, context)})")
        call_c(destroy, "void", "free", f"ptr {context}")
        destroy.do("ret void")

    def _define_allocate(self, module: Module) -> None:
        """The `allocate` of `runtime/cpu.py`."""
        allocate = module.function("allocate", ["ptr", "i64", "i64", "i64"], "i32", internal=True)
        context, *integers = allocate.arguments
        block, nbytes, keep = (Vec(allocate, each, INT64) for each in integers)
        for output in self.signature.outputs:
            if None not in self.program.outputs[output.position].shape:
                continue
            with allocate.branch(block.eq(-1 - output.position)):
                row = self.output_row(allocate, context, output.position)
                if output.is_lent:  # Even an empty one gets an address.
                    status = grow_block(allocate, row, nbytes.intrinsic("smax", 1), keep)
                    refuse_if(allocate, status.ne(0), NO_MEMORY)
                address, room = contents_of(allocate, row)
                refuse_if(allocate, nbytes > room, NO_MEMORY)
                slot = len(self.program.inputs) + output.position
                allocate.store(self.word(allocate, context, "slots", slot), address)
                allocate.do("ret i32 0")
                allocate.start(allocate.label("unreached"))
        row = allocate.address(self.word(allocate, context, "blocks"), block * 2, INT64)
        allocate.do(f"ret {grow_block(allocate, row, nbytes, keep).typed}")


def _define_disown(module: Module, weights_bytes: int) -> None:
    """`void @disown(ptr weights, ptr owners)` frees the weights after their last owner."""
    disown = module.function("disown", ["ptr", "ptr"], internal=True)
    weights, owners = disown.arguments
    before = Vec(disown, disown.emit(f"atomicrmw sub ptr {owners}, i64 1 acq_rel"), INT64)
    with disown.branch(before.eq(1)):
        call_c(disown, "i32", "munmap", f"ptr {weights}", f"i64 {weights_bytes}")
        call_c(disown, "void", "free", f"ptr {owners}")
    disown.do("ret void")


def _abandon(function: Function, name: str, context: str, has_failed: Vec) -> None:
    """Destroys a context that there was no memory to finish."""
    with function.branch(has_failed, rare=True):
        function.do(f"call void @{name}_destroy(ptr {context})")
        _fail(function, errno.ENOMEM)


def _fail(function: Function, number: int) -> None:
    """Sets `errno`, and returns null."""
    function.do(f"store i32 {number}, ptr {call_c(function, 'ptr', '__errno_location')}")
    function.do("ret ptr null")
    function.start(function.label("unreached"))
