; cpus: canonical

; CHECK-LABEL: @through_zext(
; CHECK-NOT: = select
; CHECK: @llvm.umax
define i32 @through_zext(i8 %n) {
  %c = icmp ugt i8 %n, 99
  %wide = zext i8 %n to i32
  %r = select i1 %c, i32 %wide, i32 100
  ret i32 %r
}

; CHECK-LABEL: @through_conversion(
; CHECK-NEXT: @llvm.smin.i32(i32 %n, i32 500)
; CHECK-NEXT: sitofp
; CHECK-NEXT: ret
define double @through_conversion(i32 %n) {
  %c = icmp slt i32 %n, 500
  %real = sitofp i32 %n to double
  %r = select i1 %c, double %real, double 500.0
  ret double %r
}

; 500.5 is no integer, so there is no integer minimum here.
; CHECK-LABEL: @fraction(
; CHECK-NOT: @llvm.smin
; CHECK: ret
define double @fraction(i32 %n) {
  %c = icmp slt i32 %n, 500
  %real = sitofp i32 %n to double
  %r = select i1 %c, double %real, double 500.5
  ret double %r
}

; CHECK-LABEL: @clamp(
; CHECK-NEXT: @llvm.sm
; CHECK-NEXT: @llvm.sm
; CHECK-NEXT: ret
define <8 x i16> @clamp(<8 x i16> %v) {
  %low = icmp slt <8 x i16> %v, splat (i16 -7)
  %high = icmp sgt <8 x i16> %v, splat (i16 90)
  %capped = select <8 x i1> %high, <8 x i16> splat (i16 90), <8 x i16> %v
  %r = select <8 x i1> %low, <8 x i16> splat (i16 -7), <8 x i16> %capped
  ret <8 x i16> %r
}

; Each lane has its own limit.
; CHECK-LABEL: @lanes_differ(
; CHECK-NEXT: @llvm.smin.v2i32(<2 x i32> %v, <2 x i32> <i32 9, i32 -4>)
; CHECK-NEXT: ret
define <2 x i32> @lanes_differ(<2 x i32> %v) {
  %c = icmp slt <2 x i32> %v, <i32 10, i32 -3>
  %r = select <2 x i1> %c, <2 x i32> %v, <2 x i32> <i32 9, i32 -4>
  ret <2 x i32> %r
}

; CHECK-LABEL: @magnitude(
; CHECK-NEXT: @llvm.abs.i64(i64 %n, i1 false)
; CHECK-NEXT: ret
define i64 @magnitude(i64 %n) {
  %c = icmp sgt i64 %n, 0
  %minus = sub i64 0, %n
  %r = select i1 %c, i64 %n, i64 %minus
  ret i64 %r
}

; CHECK-LABEL: @wider_than_a_word(
; CHECK-NEXT: @llvm.umax.i200
; CHECK-NEXT: ret
define i200 @wider_than_a_word(i200 %a, i200 %b) {
  %c = icmp ult i200 %a, %b
  %r = select i1 %c, i200 %b, i200 %a
  ret i200 %r
}

; -0.0 < 0.0 is false, so this keeps the sign of zero and fabs would not.
; CHECK-LABEL: @signed_zero_matters(
; CHECK-NOT: @llvm.fabs
; CHECK: ret
define float @signed_zero_matters(float %x) {
  %c = fcmp olt float %x, 0.0
  %minus = fneg float %x
  %r = select nnan i1 %c, float %minus, float %x
  ret float %r
}

; CHECK-LABEL: @signed_zero_is_waived(
; CHECK-NEXT: @llvm.fabs
; CHECK-NEXT: ret
define float @signed_zero_is_waived(float %x) {
  %c = fcmp olt float %x, 0.0
  %minus = fneg float %x
  %r = select nnan nsz i1 %c, float %minus, float %x
  ret float %r
}

; The limit is found at 64 bits and holds at 100.
; CHECK-LABEL: @wide_constants(
; CHECK-NEXT: @llvm.umin.i100(i100 %n, i100 40)
; CHECK-NEXT: ret
define i100 @wide_constants(i100 %n) {
  %c = icmp ugt i100 %n, 39
  %r = select i1 %c, i100 40, i100 %n
  ret i100 %r
}
