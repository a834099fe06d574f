; cpus: canonical

; CHECK-LABEL: @from_attribute(
; CHECK-NEXT: ret i32 %n
define i32 @from_attribute(i32 range(i32 0, 50) %n) {
  %r = call i32 @llvm.umin.i32(i32 %n, i32 70)
  ret i32 %r
}

; The same slice, in the same graph, with nothing known.
; CHECK-LABEL: @without_attribute(
; CHECK-NEXT: @llvm.umin
define i32 @without_attribute(i32 %n) {
  %r = call i32 @llvm.umin.i32(i32 %n, i32 70)
  ret i32 %r
}

; The range is the argument's, not the result's.
; CHECK-LABEL: @attribute_of_argument(
; CHECK: @llvm.umin
define i32 @attribute_of_argument(i32 %k) {
  %n = call i32 @opaque(i32 range(i32 0, 50) %k)
  %r = call i32 @llvm.umin.i32(i32 %n, i32 70)
  ret i32 %r
}

; CHECK-LABEL: @from_metadata(
; CHECK: ret i8 %n
define i8 @from_metadata(ptr %p) {
  %n = load i8, ptr %p, !range !0
  %r = call i8 @llvm.abs.i8(i8 %n, i1 false)
  ret i8 %r
}

; CHECK-LABEL: @from_assume(
; CHECK: call void @llvm.assume(i1 %known)
; CHECK-NEXT: ret i64 %a
define i64 @from_assume(i64 %a, i64 %b) {
  %known = icmp slt i64 %a, %b
  call void @llvm.assume(i1 %known)
  %r = call i64 @llvm.smin.i64(i64 %a, i64 %b)
  ret i64 %r
}

; The call may never return, and then the assumption is never reached.
; CHECK-LABEL: @assumed_too_late(
; CHECK-NEXT: @llvm.smin
define i64 @assumed_too_late(i64 %a, i64 %b) {
  %r = call i64 @llvm.smin.i64(i64 %a, i64 %b)
  call void @use(i64 %r)
  %known = icmp slt i64 %a, %b
  call void @llvm.assume(i1 %known)
  ret i64 %r
}

; CHECK-LABEL: @from_branch(
; CHECK: small:
; CHECK-NEXT: call void @use(i64 %n)
; CHECK: join:
; CHECK-NEXT: @llvm.umin
define i64 @from_branch(i64 %n) {
entry:
  %c = icmp ult i64 %n, 8
  br i1 %c, label %small, label %join
small:
  %x = call i64 @llvm.umin.i64(i64 %n, i64 20)
  call void @use(i64 %x)
  br label %join
join:
  %y = call i64 @llvm.umin.i64(i64 %n, i64 20)
  ret i64 %y
}

; The select is computed early, but its one use comes after the test.
; CHECK-LABEL: @where_it_is_used(
; CHECK: call void @use(i64 %a)
define void @where_it_is_used(i1 %c, i64 %a, i64 %b) {
entry:
  %r = select i1 %c, i64 %a, i64 %b
  br i1 %c, label %yes, label %exit
yes:
  call void @use(i64 %r)
  br label %exit
exit:
  ret void
}

; The count's `range` makes it poison for zero, so it cannot be used without the guard.
; CHECK-LABEL: @promise_is_not_reused(
; CHECK-NOT: range(i32 1, 33) i32 @llvm.ctpop
; CHECK: ret
define i1 @promise_is_not_reused(i32 noundef %n) {
  %nonzero = icmp ne i32 %n, 0
  %count = call range(i32 1, 33) i32 @llvm.ctpop.i32(i32 %n)
  %few = icmp ult i32 %count, 2
  %r = select i1 %nonzero, i1 %few, i1 false
  ret i1 %r
}

declare i32 @opaque(i32)
declare void @use(i64)

!0 = !{i8 0, i8 100}
