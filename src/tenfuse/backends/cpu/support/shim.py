"""The passage between Python and a compiled program, in LLVM IR.

It gathers the arrays' data pointers, tests the written ones for overlap, and runs the program
without the GIL. It calls only functions of CPython's stable ABI.
"""

from signal import SIGINT

from tenfuse.runtime.native import BAD_ARGUMENTS, HOST_RAISED, OVERLAP, RunContext

_METH_FASTCALL = 0x80


def _addresses(*fields: str) -> str:
    """Defines `%field.at` for each of these fields of `%context`."""
    return "\n  ".join(
        f"%{field}.at = getelementptr i8, ptr %context, i64 {getattr(RunContext, field).offset}"
        for field in fields
    )


def _values(**types: str) -> str:
    """Loads `%field` for each of these fields of `%context`."""
    loads = (f"%{field} = load {type_}, ptr %{field}.at" for field, type_ in types.items())
    return "\n  ".join([_addresses(*types), *loads])


SHIM_IR = f"""
; struct sigaction: the handler, and then a mask and flags for which zeros will do
%Action = type {{ ptr, [31 x i64] }}

@interrupted = internal global i32 0, align 64
@never = internal constant i32 0
@three_integers = internal constant [4 x i8] c"LLL\\00"
@name = internal constant [5 x i8] c"call\\00"
@method = internal global {{ ptr, ptr, i32, ptr }} {{
  ptr @name, ptr @call, i32 {_METH_FASTCALL}, ptr null
}}

declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i32 @sigaction(i32, ptr, ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyCFunction_NewEx(ptr, ptr, ptr)
declare void @PyErr_SetInterrupt()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare i32 @PyObject_IsTrue(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyTuple_Size(ptr)
declare i32 @PyType_IsSubtype(ptr, ptr)

; Stores the data pointers of %count items in %slots. False if an item is no ndarray.
define internal i1 @gather(ptr %context, ptr %items, ptr %get, i64 %count, ptr %slots) nounwind {{
entry:
  {_values(array_type="ptr", data_offset="i64")}
  br label %test
test:
  %n = phi i64 [0, %entry], [%next, %store]
  %finished = icmp eq i64 %n, %count
  br i1 %finished, label %done, label %look
look:
  %item = call ptr %get(ptr %items, i64 %n)
  %header.end = getelementptr i8, ptr %item, i64 %data_offset
  %type.at = getelementptr ptr, ptr %header.end, i64 -1
  %type = load ptr, ptr %type.at
  %subtype = call i32 @PyType_IsSubtype(ptr %type, ptr %array_type)
  %is.array = icmp ne i32 %subtype, 0
  br i1 %is.array, label %store, label %done
store:
  %data = load ptr, ptr %header.end
  %slot = getelementptr ptr, ptr %slots, i64 %n
  store ptr %data, ptr %slot
  %next = add i64 %n, 1
  br label %test
done:
  ret i1 %finished
}}

; The first address of input %n, and the one past its last.
define internal [2 x i64] @bounds(ptr %slots, ptr %spans, i64 %n) nounwind {{
  %slot = getelementptr i64, ptr %slots, i64 %n
  %low.at = getelementptr [2 x i64], ptr %spans, i64 %n, i64 0
  %high.at = getelementptr [2 x i64], ptr %spans, i64 %n, i64 1
  %data = load i64, ptr %slot
  %low = load i64, ptr %low.at
  %high = load i64, ptr %high.at
  %begin = add i64 %data, %low
  %end = add i64 %data, %high
  %half = insertvalue [2 x i64] poison, i64 %begin, 0
  %both = insertvalue [2 x i64] %half, i64 %end, 1
  ret [2 x i64] %both
}}

; Whether a written input overlaps another. If so, the details hold the positions of the two.
define internal i1 @overlaps(ptr %context) nounwind {{
entry:
  {_values(slots="ptr", spans="ptr", written="ptr", written_count="i64", input_count="i64")}
  {_addresses("details")}
  br label %outer
outer:
  %w = phi i64 [0, %entry], [%w.next, %advance]
  %finished = icmp eq i64 %w, %written_count
  br i1 %finished, label %apart, label %pick
pick:
  %position.at = getelementptr i64, ptr %written, i64 %w
  %position = load i64, ptr %position.at
  %ours = call [2 x i64] @bounds(ptr %slots, ptr %spans, i64 %position)
  %our.begin = extractvalue [2 x i64] %ours, 0
  %our.end = extractvalue [2 x i64] %ours, 1
  %w.next = add i64 %w, 1
  br label %compare
compare:
  %other = phi i64 [0, %pick], [%other.next, %advance]
  %theirs = call [2 x i64] @bounds(ptr %slots, ptr %spans, i64 %other)
  %their.begin = extractvalue [2 x i64] %theirs, 0
  %their.end = extractvalue [2 x i64] %theirs, 1
  %begin = call i64 @llvm.umax.i64(i64 %our.begin, i64 %their.begin)
  %end = call i64 @llvm.umin.i64(i64 %our.end, i64 %their.end)
  %meet = icmp ult i64 %begin, %end
  %distinct = icmp ne i64 %other, %position
  %clash = and i1 %meet, %distinct
  br i1 %clash, label %found, label %advance
advance:
  %other.next = add i64 %other, 1
  %compared = icmp eq i64 %other.next, %input_count
  br i1 %compared, label %outer, label %compare
found:
  %second.at = getelementptr i64, ptr %details.at, i64 1
  store i64 %position, ptr %details.at
  store i64 %other, ptr %second.at
  ret i1 true
apart:
  ret i1 false
}}

define internal i32 @run(ptr %context, ptr %flag) nounwind {{
  {_values(main="ptr", slots="ptr")}
  {_addresses("interrupt", "thread_state")}
  store ptr %flag, ptr %interrupt.at
  %state = call ptr @PyEval_SaveThread()
  store ptr %state, ptr %thread_state.at
  %status = call i32 %main(ptr %slots, ptr %context)
  call void @PyEval_RestoreThread(ptr %state)
  ret i32 %status
}}

; Python hears of the signal too, so it is not lost if the program ends without polling.
define internal void @on_interrupt(i32 %signal) nounwind {{
  store atomic i32 1, ptr @interrupted monotonic, align 4
  call void @PyErr_SetInterrupt()
  ret void
}}

; The handler stands for this run only, since notebooks and event loops keep installing their own.
define internal i32 @run_listening(ptr %context) nounwind {{
  %ours = alloca %Action
  %theirs = alloca %Action
  store %Action {{ ptr @on_interrupt, [31 x i64] zeroinitializer }}, ptr %ours
  store atomic i32 0, ptr @interrupted monotonic, align 4
  call i32 @sigaction(i32 {SIGINT:d}, ptr %ours, ptr %theirs)
  %status = call i32 @run(ptr %context, ptr @interrupted)
  call i32 @sigaction(i32 {SIGINT:d}, ptr %theirs, ptr null)
  ret i32 %status
}}

; %inputs is a tuple and %outputs a list.
define internal i32 @check_and_run(
  ptr %context, ptr %inputs, ptr %outputs, i32 %listen
) nounwind {{
  {_values(slots="ptr", input_count="i64", output_count="i64")}
  %given = call i64 @PyTuple_Size(ptr %inputs)
  %enough = icmp eq i64 %given, %input_count
  br i1 %enough, label %read, label %refuse
read:
  %valid = call i1 @gather(
    ptr %context, ptr %inputs, ptr @PyTuple_GetItem, i64 %input_count, ptr %slots)
  br i1 %valid, label %test, label %refuse
test:
  %rest = getelementptr ptr, ptr %slots, i64 %input_count
  call i1 @gather(ptr %context, ptr %outputs, ptr @PyList_GetItem, i64 %output_count, ptr %rest)
  %clash = call i1 @overlaps(ptr %context)
  br i1 %clash, label %overlap, label %choose
choose:
  %listening = icmp ne i32 %listen, 0
  br i1 %listening, label %alert, label %deaf
alert:
  %alert.status = call i32 @run_listening(ptr %context)
  ret i32 %alert.status
deaf:
  %deaf.status = call i32 @run(ptr %context, ptr @never)
  ret i32 %deaf.status
overlap:
  ret i32 {OVERLAP}
refuse:
  ret i32 {BAD_ARGUMENTS}
}}

; The Python function `call(inputs, outputs, listen)`, bound to the address of a context.
define internal ptr @call(ptr %address, ptr %arguments, i64 %argument_count) nounwind {{
  %context = call ptr @PyLong_AsVoidPtr(ptr %address)
  %all = load [3 x ptr], ptr %arguments
  %inputs = extractvalue [3 x ptr] %all, 0
  %outputs = extractvalue [3 x ptr] %all, 1
  %choice = extractvalue [3 x ptr] %all, 2
  %listen = call i32 @PyObject_IsTrue(ptr %choice)
  %status = call i32 @check_and_run(ptr %context, ptr %inputs, ptr %outputs, i32 %listen)
  %raised = icmp eq i32 %status, {HOST_RAISED}
  br i1 %raised, label %propagate, label %report
report:
  %wide = sext i32 %status to i64
  %result = call ptr @PyLong_FromLongLong(i64 %wide)
  ret ptr %result
propagate:
  ret ptr null
}}

; A built-in function costs a microsecond less to call than one made by ctypes.
define ptr @tenfuse_bind(ptr %address) nounwind {{
  %function = call ptr @PyCFunction_NewEx(ptr @method, ptr %address, ptr null)
  ret ptr %function
}}

; An exception stays set in the thread's state, and is raised when @call returns.
define internal i32 @call_python(
  ptr %context, ptr %handler, ptr %format, i64 %a, i64 %b, i64 %c
) nounwind {{
  {_values(thread_state="ptr")}
  call void @PyEval_RestoreThread(ptr %thread_state)
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
    ptr %handler, ptr %format, i64 %a, i64 %b, i64 %c)
  call void @Py_DecRef(ptr %result)
  call ptr @PyEval_SaveThread()
  %raised = icmp eq ptr %result, null
  %status = select i1 %raised, i32 {HOST_RAISED}, i32 0
  ret i32 %status
}}

define i32 @tenfuse_allocate(ptr %context, i64 %block, i64 %nbytes, i64 %keep) nounwind {{
  {_values(allocate_handler="ptr")}
  %status = call i32 @call_python(
    ptr %context, ptr %allocate_handler, ptr @three_integers, i64 %block, i64 %nbytes, i64 %keep)
  ret i32 %status
}}
"""
