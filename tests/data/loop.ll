target triple = "x86_64-unknown-linux-gnu"

; Follows one of two links at each step, so the select is on the loop's critical path.
define ptr @descend(ptr %root, i32 %key, i32 %depth) {
entry:
  br label %step

step:
  %node = phi ptr [ %root, %entry ], [ %child, %step ]
  %left = phi i32 [ %depth, %entry ], [ %fewer, %step ]
  %value = load i32, ptr %node
  %below = icmp slt i32 %key, %value
  %offset = select i1 %below, i64 8, i64 16
  %link = getelementptr i8, ptr %node, i64 %offset
  %child = load ptr, ptr %link
  %fewer = add i32 %left, -1
  %done = icmp eq i32 %fewer, 0
  br i1 %done, label %exit, label %step

exit:
  ret ptr %child
}
