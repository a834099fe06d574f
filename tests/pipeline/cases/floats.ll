; cpus: x86-64 neoverse-v2

; CHECK-LABEL: @nan_after_narrowing(
; CHECK-NEXT: fcmp {{uno|une}} double
; CHECK-NEXT: ret
define i1 @nan_after_narrowing(double %F) {
  %v0 = fptrunc double %F to float
  %v1 = fcmp uno float %v0, 0x4008000000000000
  ret i1 %v1
}

; CHECK-LABEL: @widened_below_constant(
; CHECK-NEXT: fcmp {{.*}} float
; CHECK-NEXT: ret
define i1 @widened_below_constant(float %f) {
  %v0 = fpext float %f to double
  %v1 = fcmp olt double %v0, 0x4004000000000000
  ret i1 %v1
}

; CHECK-LABEL: @least_of_widened(
; CHECK-NOT: double
; CHECK: ret float
define float @least_of_widened(float %f, float %g) {
  %v0 = fpext float %f to double
  %v1 = fpext float %g to double
  %v2 = call nnan double @llvm.minnum(double %v0, double %v1)
  %v3 = fptrunc double %v2 to float
  ret float %v3
}

; CHECK-LABEL: @least_of_integers(
; CHECK-NOT: minnum
; CHECK: ret
define i64 @least_of_integers(i8 %a, i8 %b) {
  %v0 = uitofp i8 %a to float
  %v1 = uitofp i8 %b to float
  %v2 = call float @llvm.minnum(float %v0, float %v1)
  %v3 = fptosi float %v2 to i64
  ret i64 %v3
}

; CHECK-LABEL: @order_of_integers(
; CHECK-NEXT: icmp
; CHECK-NEXT: ret
define i1 @order_of_integers(i32 %x, i32 %y) {
  %v0 = sitofp i32 %x to double
  %v1 = sitofp i32 %y to double
  %v2 = fcmp olt double %v0, %v1
  ret i1 %v2
}

; A float cannot tell all of these apart.
; CHECK-LABEL: @order_of_rounded_integers(
; CHECK: fcmp olt float
define i1 @order_of_rounded_integers(i32 %x, i32 %y) {
  %v0 = sitofp i32 %x to float
  %v1 = sitofp i32 %y to float
  %v2 = fcmp olt float %v0, %v1
  ret i1 %v2
}

; CHECK-LABEL: @sign_of_widened(
; CHECK-NOT: fpext
; CHECK: ret i1
define i1 @sign_of_widened(float %f) {
  %v0 = fpext float %f to double
  %v1 = bitcast double %v0 to i64
  %v2 = icmp slt i64 %v1, 0
  ret i1 %v2
}

; CHECK-LABEL: @greatest_of_differences(
; CHECK-NEXT: @llvm.minnum
; CHECK-NEXT: {{fneg|fsub}}
; CHECK-NEXT: ret
define <4 x float> @greatest_of_differences(<4 x float> %f, <4 x float> %g) {
  %v0 = fsub <4 x float> splat (float 0x8000000000000000), %f
  %v1 = fsub <4 x float> splat (float 0x8000000000000000), %g
  %v2 = call <4 x float> @llvm.maxnum(<4 x float> %v0, <4 x float> %v1)
  ret <4 x float> %v2
}

; CHECK-LABEL: @tighter_limit(
; CHECK-NEXT: @llvm.maximum.f64(double %F, double 3.0
; CHECK-NEXT: ret
define double @tighter_limit(double %F) {
  %v0 = call double @llvm.maximum(double %F, double 0xBFF0000000000000)
  %v1 = call double @llvm.maximum(double %v0, double 0x4008000000000000)
  ret double %v1
}

; CHECK-LABEL: @sign_by_division(
; CHECK-NEXT: @llvm.copysign
; CHECK-NEXT: ret
define double @sign_by_division(double %F) {
  %v0 = call double @llvm.fabs(double %F)
  %v1 = fdiv nnan ninf double %F, %v0
  ret double %v1
}

; CHECK-LABEL: @sum_of_squares(
; CHECK-NEXT: ret i1 false
define i1 @sum_of_squares(float %f, float %g) {
  %v0 = fmul float %f, %f
  %v1 = call float @llvm.sqrt(float %g)
  %v2 = fadd float %v0, %v1
  %v3 = fcmp olt float %v2, 0x0000000000000000
  ret i1 %v3
}

; CHECK-LABEL: @narrow_product(
; CHECK-NEXT: fmul float
; CHECK-NEXT: ret
define float @narrow_product(float %f, float %g) {
  %v0 = fpext float %f to double
  %v1 = fpext float %g to double
  %v2 = fmul double %v0, %v1
  %v3 = fptrunc double %v2 to float
  ret float %v3
}

; CHECK-LABEL: @library_magnitude(
; CHECK-NEXT: @llvm.fabs.f32
; CHECK-NEXT: ret
define float @library_magnitude(float %f) {
  %wide = fpext float %f to double
  %size = call double @fabs(double %wide)
  %r = fptrunc double %size to float
  ret float %r
}

declare double @fabs(double)
