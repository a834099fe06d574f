; cpus: znver3 x86-64

; Where the operands are equal, the general arm gives the same.
; CHECK-LABEL: @area_or_square(
; CHECK-NOT: select
; CHECK: ret
define i32 @area_or_square(i32 noundef %w, i32 noundef %h) {
  %is.square = icmp eq i32 %w, %h
  %square = mul nsw i32 %h, %h
  %area = mul nsw i32 %w, %h
  %r = select i1 %is.square, i32 %square, i32 %area
  ret i32 %r
}

; The model prefers two selects, and the back end a mask.
; CHECK-LABEL: @sign(
; CHECK: = or
define i64 @sign(i128 noundef %balance) {
  %r = call i64 @llvm.scmp.i64.i128(i128 %balance, i128 0)
  ret i64 %r
}
