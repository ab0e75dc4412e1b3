"""The way from compiled code out to a host call, in LLVM IR.

It wraps the operands as arrays, calls the function, and copies its results to their places. Only
an error, or a result of an unusual kind, goes by way of `runtime/serving.py`, which also describes
the table that this reads.
"""

from tenfuse.runtime.native import HOST_RAISED, RunContext

_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_MOST_AXES = 64

HOST_IR = f"""
%Host.Table = type {{ ptr, ptr, ptr, i64, [0 x ptr] }}  ; new, copy, ndarray, header bytes, calls
%Host.Kind = type {{ ptr, i64, i64, ptr, ptr }}  ; dtype, rank, itemsize, scalar type, number type
%Host.Call = type {{ ptr, i64, i64, [0 x %Host.Kind] }}  ; function, operands, results, kinds
%Host.Array = type {{ ptr, i32, ptr, ptr, ptr, ptr, i32 }}  ; PyArrayObject, after its header

@host.fail = internal constant [5 x i8] c"fail\\00"
@host.fail.format = internal constant [4 x i8] c"LOO\\00"
@host.finish = internal constant [7 x i8] c"finish\\00"
@host.finish.format = internal constant [5 x i8] c"LOOO\\00"
@_Py_NoneStruct = external global i8
@PyList_Type = external global i8
@PyTuple_Type = external global i8

declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare void @Py_IncRef(ptr)
declare void @PyErr_Clear()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare i32 @PyException_SetTraceback(ptr, ptr)
declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)
declare ptr @PyObject_CallObject(ptr, ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)

define internal ptr @host.after(ptr %kind, ptr %place) nounwind alwaysinline {{
  %rank.at = getelementptr %Host.Kind, ptr %kind, i64 0, i32 1
  %rank = load i64, ptr %rank.at
  %extents = getelementptr i64, ptr %place, i64 1
  %next = getelementptr [2 x i64], ptr %extents, i64 %rank
  ret ptr %next
}}

; A new array on the memory of %place, or null if there is no memory for one.
define internal ptr @host.wrap(ptr %table, ptr %kind, ptr %place, i32 %flags) nounwind {{
entry:
  %strides = alloca [{_MOST_AXES} x i64]
  %api = load {{ ptr, ptr, ptr }}, ptr %table
  %new = extractvalue {{ ptr, ptr, ptr }} %api, 0
  %ndarray = extractvalue {{ ptr, ptr, ptr }} %api, 2
  %about = load %Host.Kind, ptr %kind
  %dtype = extractvalue %Host.Kind %about, 0
  %rank = extractvalue %Host.Kind %about, 1
  %itemsize = extractvalue %Host.Kind %about, 2
  %data = load ptr, ptr %place
  %extents = getelementptr i64, ptr %place, i64 1
  %steps = getelementptr i64, ptr %extents, i64 %rank
  br label %test
test:
  %axis = phi i64 [0, %entry], [%next, %scale]
  %finished = icmp eq i64 %axis, %rank
  br i1 %finished, label %make, label %scale
scale:
  %step.at = getelementptr i64, ptr %steps, i64 %axis
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %step = load i64, ptr %step.at
  %stride = mul i64 %step, %itemsize
  store i64 %stride, ptr %stride.at
  %next = add i64 %axis, 1
  br label %test
make:
  call void @Py_IncRef(ptr %dtype)
  %nd = trunc i64 %rank to i32
  %array = call ptr %new(
    ptr %ndarray, ptr %dtype, i32 %nd, ptr %extents, ptr %strides, ptr %data, i32 %flags, ptr null)
  ret ptr %array
}}

; A tuple of arrays on %count places, with None for an unused result; or null. Moves %cursor on.
define internal ptr @host.wrap_all(
  ptr %table, ptr %kinds, i64 %count, ptr %cursor, i32 %flags
) nounwind {{
entry:
  %tuple = call ptr @PyTuple_New(i64 %count)
  %no.tuple = icmp eq ptr %tuple, null
  br i1 %no.tuple, label %failed, label %test
test:
  %n = phi i64 [0, %entry], [%next, %keep]
  %finished = icmp eq i64 %n, %count
  br i1 %finished, label %done, label %look
look:
  %kind = getelementptr %Host.Kind, ptr %kinds, i64 %n
  %place = load ptr, ptr %cursor
  %after = call ptr @host.after(ptr %kind, ptr %place)
  store ptr %after, ptr %cursor
  %data = load ptr, ptr %place
  %is.null = icmp eq ptr %data, null
  %is.result = icmp ne i32 %flags, 0
  %is.unused = and i1 %is.null, %is.result
  br i1 %is.unused, label %none, label %wrap
none:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  br label %keep
wrap:
  %array = call ptr @host.wrap(ptr %table, ptr %kind, ptr %place, i32 %flags)
  %no.array = icmp eq ptr %array, null
  br i1 %no.array, label %failed, label %keep
keep:
  %item = phi ptr [@_Py_NoneStruct, %none], [%array, %wrap]
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %n, ptr %item)
  %next = add i64 %n, 1
  br label %test
failed:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
done:
  ret ptr %tuple
}}

; Copies %item to %place, and is true, if it is a scalar or an array of just the right type.
define internal i1 @host.take(ptr %table, ptr %kind, ptr %place, ptr %item) nounwind {{
entry:
  %data = load ptr, ptr %place
  %is.unused = icmp eq ptr %data, null
  br i1 %is.unused, label %taken, label %look
look:
  %api = load {{ ptr, ptr, ptr, i64 }}, ptr %table
  %ndarray = extractvalue {{ ptr, ptr, ptr, i64 }} %api, 2
  %header = extractvalue {{ ptr, ptr, ptr, i64 }} %api, 3
  %about = load %Host.Kind, ptr %kind
  %dtype = extractvalue %Host.Kind %about, 0
  %rank = extractvalue %Host.Kind %about, 1
  %itemsize = extractvalue %Host.Kind %about, 2
  %scalar.type = extractvalue %Host.Kind %about, 3
  %number.type = extractvalue %Host.Kind %about, 4
  %body = getelementptr i8, ptr %item, i64 %header
  %type.at = getelementptr ptr, ptr %body, i64 -1
  %type = load ptr, ptr %type.at
  %is.scalar = icmp eq ptr %type, %scalar.type
  %is.number = icmp eq ptr %type, %number.type
  %is.boxed = or i1 %is.scalar, %is.number
  br i1 %is.boxed, label %unbox, label %classify
unbox:
  call void @llvm.memmove.p0.p0.i64(ptr %data, ptr %body, i64 %itemsize, i1 false)
  br label %taken
classify:
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %inspect, label %left
inspect:
  %array = load %Host.Array, ptr %body
  %source = extractvalue %Host.Array %array, 0
  %nd = extractvalue %Host.Array %array, 1
  %dimensions = extractvalue %Host.Array %array, 2
  %its.dtype = extractvalue %Host.Array %array, 5
  %flags = extractvalue %Host.Array %array, 6
  %its.rank = sext i32 %nd to i64
  %same.rank = icmp eq i64 %its.rank, %rank
  %same.dtype = icmp eq ptr %its.dtype, %dtype
  %alike = and i1 %same.rank, %same.dtype
  br i1 %alike, label %test, label %left
test:
  %axis = phi i64 [0, %inspect], [%next, %compare]
  %nbytes = phi i64 [%itemsize, %inspect], [%more, %compare]
  %finished = icmp eq i64 %axis, %rank
  br i1 %finished, label %choose, label %compare
compare:
  %next = add i64 %axis, 1
  %ours.at = getelementptr i64, ptr %place, i64 %next
  %theirs.at = getelementptr i64, ptr %dimensions, i64 %axis
  %ours = load i64, ptr %ours.at
  %theirs = load i64, ptr %theirs.at
  %more = mul i64 %nbytes, %ours
  %same = icmp eq i64 %ours, %theirs
  br i1 %same, label %test, label %left
choose:
  %packed = and i32 %flags, {_C_CONTIGUOUS}
  %is.packed = icmp ne i32 %packed, 0
  br i1 %is.packed, label %move, label %gather
move:
  call void @llvm.memmove.p0.p0.i64(ptr %data, ptr %source, i64 %nbytes, i1 false)
  br label %taken
gather:
  %target = call ptr @host.wrap(ptr %table, ptr %kind, ptr %place, i32 {_WRITEABLE})
  %no.target = icmp eq ptr %target, null
  br i1 %no.target, label %forget, label %copy
copy:
  %copy.into = extractvalue {{ ptr, ptr, ptr, i64 }} %api, 1
  %status = call i32 %copy.into(ptr %target, ptr %item)
  call void @Py_DecRef(ptr %target)
  %copied = icmp eq i32 %status, 0
  br i1 %copied, label %taken, label %forget
forget:
  call void @PyErr_Clear()
  br label %left
taken:
  ret i1 true
left:
  ret i1 false
}}

; Whether all the results have been taken from %returned, which is then a tuple or a list.
define internal i1 @host.take_all(
  ptr %table, ptr %kinds, i64 %count, ptr %places, ptr %returned
) nounwind {{
entry:
  %is.none = icmp eq i64 %count, 0
  br i1 %is.none, label %all, label %measure
all:
  ret i1 true
measure:
  %list.size = call i64 @host.size_if(ptr %table, ptr %returned, ptr @PyList_Type)
  %tuple.size = call i64 @host.size_if(ptr %table, ptr %returned, ptr @PyTuple_Type)
  %is.list = icmp eq i64 %list.size, %count
  %is.tuple = icmp eq i64 %tuple.size, %count
  %get = select i1 %is.list, ptr @PyList_GetItem, ptr @PyTuple_GetItem
  %fits = or i1 %is.list, %is.tuple
  br i1 %fits, label %take, label %left
take:
  %n = phi i64 [0, %measure], [%next, %advance]
  %place = phi ptr [%places, %measure], [%after, %advance]
  %kind = getelementptr %Host.Kind, ptr %kinds, i64 %n
  %item = call ptr %get(ptr %returned, i64 %n)
  %taken = call i1 @host.take(ptr %table, ptr %kind, ptr %place, ptr %item)
  br i1 %taken, label %advance, label %left
advance:
  %after = call ptr @host.after(ptr %kind, ptr %place)
  %next = add i64 %n, 1
  %finished = icmp eq i64 %next, %count
  br i1 %finished, label %all, label %take
left:
  ret i1 false
}}

; The size of a list or a tuple that is of just this %type, and else -1.
define internal i64 @host.size_if(ptr %table, ptr %object, ptr %type) nounwind {{
entry:
  %header.at = getelementptr %Host.Table, ptr %table, i64 0, i32 3
  %header = load i64, ptr %header.at
  %body = getelementptr i8, ptr %object, i64 %header
  %its.type.at = getelementptr ptr, ptr %body, i64 -1
  %its.type = load ptr, ptr %its.type.at
  %is.one = icmp eq ptr %its.type, %type
  br i1 %is.one, label %read, label %other
read:
  %size = load i64, ptr %body
  ret i64 %size
other:
  ret i64 -1
}}

; Hands the exception that is set to the server, which raises it again at the user's line.
define internal void @host.report(ptr %server, i64 %number, ptr %operands) nounwind {{
entry:
  %type.at = alloca ptr
  %error.at = alloca ptr
  %traceback.at = alloca ptr
  call void @PyErr_Fetch(ptr %type.at, ptr %error.at, ptr %traceback.at)
  call void @PyErr_NormalizeException(ptr %type.at, ptr %error.at, ptr %traceback.at)
  %type = load ptr, ptr %type.at
  %error = load ptr, ptr %error.at
  %traceback = load ptr, ptr %traceback.at
  %has.none = icmp eq ptr %traceback, null
  %frames = select i1 %has.none, ptr @_Py_NoneStruct, ptr %traceback
  call i32 @PyException_SetTraceback(ptr %error, ptr %frames)
  call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(
    ptr %server, ptr @host.fail, ptr @host.fail.format, i64 %number, ptr %operands, ptr %error)
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %error)
  call void @Py_DecRef(ptr %traceback)
  ret void
}}

; False if an exception is set.
define internal i1 @host.serve(ptr %context, i64 %number, ptr %places) nounwind {{
entry:
  %cursor = alloca ptr
  store ptr %places, ptr %cursor
  %server.at = getelementptr i8, ptr %context, i64 {RunContext.host_handler.offset}
  %table.at = getelementptr i8, ptr %context, i64 {RunContext.host_table.offset}
  %server = load ptr, ptr %server.at
  %table = load ptr, ptr %table.at
  %call.at = getelementptr %Host.Table, ptr %table, i64 0, i32 4, i64 %number
  %call = load ptr, ptr %call.at
  %about = load {{ ptr, i64, i64 }}, ptr %call
  %function = extractvalue {{ ptr, i64, i64 }} %about, 0
  %operand.count = extractvalue {{ ptr, i64, i64 }} %about, 1
  %result.count = extractvalue {{ ptr, i64, i64 }} %about, 2
  %operand.kinds = getelementptr %Host.Call, ptr %call, i64 0, i32 3, i64 0
  %result.kinds = getelementptr %Host.Kind, ptr %operand.kinds, i64 %operand.count
  %operands = call ptr @host.wrap_all(
    ptr %table, ptr %operand.kinds, i64 %operand.count, ptr %cursor, i32 0)
  %no.operands = icmp eq ptr %operands, null
  br i1 %no.operands, label %done, label %invoke
invoke:
  %returned = call ptr @PyObject_CallObject(ptr %function, ptr %operands)
  %raised = icmp eq ptr %returned, null
  br i1 %raised, label %report, label %take
report:
  call void @host.report(ptr %server, i64 %number, ptr %operands)
  br label %done
take:
  %result.places = load ptr, ptr %cursor
  %taken = call i1 @host.take_all(
    ptr %table, ptr %result.kinds, i64 %result.count, ptr %result.places, ptr %returned)
  br i1 %taken, label %release, label %unusual
unusual:
  %results = call ptr @host.wrap_all(
    ptr %table, ptr %result.kinds, i64 %result.count, ptr %cursor, i32 {_WRITEABLE})
  %answer = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(
    ptr %server, ptr @host.finish, ptr @host.finish.format,
    i64 %number, ptr %operands, ptr %results, ptr %returned)
  %finished = icmp ne ptr %answer, null
  call void @Py_DecRef(ptr %answer)
  call void @Py_DecRef(ptr %results)
  br label %release
release:
  %is.taken = phi i1 [true, %take], [%finished, %unusual]
  call void @Py_DecRef(ptr %returned)
  br label %done
done:
  %served = phi i1 [false, %entry], [false, %report], [%is.taken, %release]
  call void @Py_DecRef(ptr %operands)
  ret i1 %served
}}

; An exception stays set in the thread's state. With no saved state, the run still has the GIL.
define i32 @tenfuse_host(ptr %context, i64 %number, ptr %places) nounwind {{
entry:
  %state.at = getelementptr i8, ptr %context, i64 {RunContext.thread_state.offset}
  %state = load ptr, ptr %state.at
  %has.gil = icmp eq ptr %state, null
  br i1 %has.gil, label %serve, label %acquire
acquire:
  call void @PyEval_RestoreThread(ptr %state)
  br label %serve
serve:
  %served = call i1 @host.serve(ptr %context, i64 %number, ptr %places)
  br i1 %has.gil, label %done, label %release
release:
  call ptr @PyEval_SaveThread()
  br label %done
done:
  %status = select i1 %served, i32 0, i32 {HOST_RAISED}
  ret i32 %status
}}
"""
