; cpus: canonical x86-64

; CHECK-LABEL: @not_to_be_optimized(
; CHECK-NEXT: select i1 %c, i32 %a, i32 %a
define i32 @not_to_be_optimized(i1 %c, i32 %a) noinline optnone {
  %r = select i1 %c, i32 %a, i32 %a
  ret i32 %r
}

; Floats are left alone here, and integers are not.
; CHECK-LABEL: @flushes_denormals(
; CHECK-NEXT: fneg
; CHECK-NEXT: fneg
; CHECK-NEXT: store i32 %a
define float @flushes_denormals(float %x, i1 %c, i32 %a, ptr %p) "denormal-fp-math"="preserve-sign" {
  %once = fneg float %x
  %twice = fneg float %once
  %same = select i1 %c, i32 %a, i32 %a
  store i32 %same, ptr %p
  ret float %twice
}

; CHECK-LABEL: @strict(
; CHECK-NEXT: fneg
; CHECK-NEXT: fneg
define float @strict(float %x) strictfp {
  %once = fneg float %x
  %twice = fneg float %once
  ret float %twice
}

; Two freezes of one poison may differ.
; CHECK-LABEL: @two_freezes(
; CHECK: = freeze
; CHECK: = freeze
define i8 @two_freezes(i8 %x, ptr %p, ptr %q) {
  %a = freeze i8 %x
  %b = freeze i8 %x
  store i8 %a, ptr %p
  store i8 %b, ptr %q
  %r = sub i8 %a, %b
  ret i8 %r
}

; CHECK-LABEL: @defined_from_itself(
; CHECK: %x = select i1 %c, i8 %x, i8 %x
define i8 @defined_from_itself(i1 %c) {
entry:
  ret i8 0
dead:
  %x = select i1 %c, i8 %x, i8 %x
  br label %dead
}

; The text inside the assembly looks like the replaced value.
; CHECK-LABEL: @"odd name"(
; CHECK-NEXT: asm sideeffect "# %r", "r"(i32 %"the value")
define void @"odd name"(i1 %c, i32 %"the value") {
  %r = select i1 %c, i32 %"the value", i32 %"the value"
  call void asm sideeffect "# %r", "r"(i32 %r)
  ret void
}
