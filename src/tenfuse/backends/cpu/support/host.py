"""The way from compiled code out to a host call, in LLVM IR."""

from tenfuse.runtime.native import HOST_RAISED, RunContext

HOST_IR = f"""
@host.format = internal constant [3 x i8] c"LL\\00"

; An exception stays set in the thread's state. With no saved state, the run still has the GIL.
define i32 @tenfuse_host(ptr %context, i64 %call, ptr %places) nounwind {{
entry:
  %state.at = getelementptr i8, ptr %context, i64 {RunContext.thread_state.offset}
  %state = load ptr, ptr %state.at
  %has.gil = icmp eq ptr %state, null
  br i1 %has.gil, label %serve, label %acquire
acquire:
  call void @PyEval_RestoreThread(ptr %state)
  br label %serve
serve:
  %handler.at = getelementptr i8, ptr %context, i64 {RunContext.host_handler.offset}
  %handler = load ptr, ptr %handler.at
  %address = ptrtoint ptr %places to i64
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
    ptr %handler, ptr @host.format, i64 %call, i64 %address)
  call void @Py_DecRef(ptr %result)
  br i1 %has.gil, label %done, label %release
release:
  call ptr @PyEval_SaveThread()
  br label %done
done:
  %raised = icmp eq ptr %result, null
  %status = select i1 %raised, i32 {HOST_RAISED}, i32 0
  ret i32 %status
}}
"""
