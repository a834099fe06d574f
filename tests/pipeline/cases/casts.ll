; cpus: canonical x86-64 neoverse-v2

; CHECK-LABEL: @widen_once(
; CHECK-NEXT: select i1 %c, float %a, float %b
; CHECK-NEXT: fpext
; CHECK-NEXT: ret
define double @widen_once(i1 %c, float %a, float %b) {
  %x = fpext float %a to double
  %y = fpext float %b to double
  %r = select i1 %c, double %x, double %y
  ret double %r
}

; Both casts have two users, and both go only if the two selects change together.
; CHECK-LABEL: @swap_if(
; CHECK-NOT: = bitcast
; CHECK: ret void
define void @swap_if(<4 x float> %p, <4 x float> %q, ptr %a, ptr %b) {
  %c = fcmp ogt <4 x float> %p, %q
  %x = bitcast <4 x float> %p to <4 x i32>
  %y = bitcast <4 x float> %q to <4 x i32>
  %first = select <4 x i1> %c, <4 x i32> %x, <4 x i32> %y
  %second = select <4 x i1> %c, <4 x i32> %y, <4 x i32> %x
  store <4 x i32> %first, ptr %a
  store <4 x i32> %second, ptr %b
  ret void
}

; The casts stay for the stores, so another cast would only add work.
; CHECK-LABEL: @casts_stay(
; CHECK: select i1 %c, double %x, double %y
; CHECK-NEXT: ret
define double @casts_stay(i1 %c, i32 %a, i32 %b, ptr %p, ptr %q) {
  %x = sitofp i32 %a to double
  %y = sitofp i32 %b to double
  store double %x, ptr %p
  store double %y, ptr %q
  %r = select i1 %c, double %x, double %y
  ret double %r
}

; CHECK-LABEL: @different_casts(
; CHECK: sitofp
; CHECK: uitofp
define double @different_casts(i1 %c, i64 %a, i64 %b) {
  %x = sitofp i64 %a to double
  %y = uitofp i64 %b to double
  %r = select i1 %c, double %x, double %y
  ret double %r
}

; The arms are in an earlier block, and the flag that both have still holds.
; CHECK-LABEL: @across_blocks(
; CHECK-NOT: = mul
; CHECK: later:
; CHECK-NEXT: select i1 %c
; CHECK-NEXT: %r = mul nsw
define i32 @across_blocks(i1 %c, i32 %k, i32 %a, i32 %b) {
entry:
  %x = mul nsw i32 %a, %k
  %y = mul nsw i32 %k, %b
  br label %later
later:
  %r = select i1 %c, i32 %x, i32 %y
  ret i32 %r
}

; Only one arm promises not to wrap, so the merged multiply cannot.
; CHECK-LABEL: @flag_on_one_arm(
; CHECK: %r = mul i32
define i32 @flag_on_one_arm(i1 %c, i32 %k, i32 %a, i32 %b) {
  %x = mul nuw i32 %a, %k
  %y = mul i32 %k, %b
  %r = select i1 %c, i32 %x, i32 %y
  ret i32 %r
}

; Work that was done before a loop is not moved into it.
; CHECK-LABEL: @outside_the_loop(
; CHECK: loop:
; CHECK-NOT: = sitofp
; CHECK: ret void
define void @outside_the_loop(i32 %a, i32 %b, ptr %flags, ptr %out) {
entry:
  %x = sitofp i32 %a to float
  %y = sitofp i32 %b to float
  br label %loop
loop:
  %c = load volatile i1, ptr %flags
  %r = select i1 %c, float %x, float %y
  store volatile float %r, ptr %out
  %again = load volatile i1, ptr %flags
  br i1 %again, label %loop, label %exit
exit:
  ret void
}
