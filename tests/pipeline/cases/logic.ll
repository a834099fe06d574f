; cpus: canonical

; CHECK-LABEL: @hides_poison(
; CHECK-NEXT: select i1 %a, i1 %b, i1 false
define i1 @hides_poison(i1 %a, i1 %b) {
  %r = select i1 %a, i1 %b, i1 false
  ret i1 %r
}

; CHECK-LABEL: @second_is_defined(
; CHECK-NEXT: = or i1
define i1 @second_is_defined(i1 %a, i1 noundef %b) {
  %r = select i1 %a, i1 true, i1 %b
  ret i1 %r
}

; The shift is poison exactly when the first test has failed.
; CHECK-LABEL: @guarded_shift(
; CHECK: = select i1
define i1 @guarded_shift(i32 noundef %bits, i32 noundef %n) {
  %in.range = icmp ult i32 %n, 32
  %moved = lshr i32 %bits, %n
  %set = trunc i32 %moved to i1
  %r = select i1 %in.range, i1 %set, i1 false
  ret i1 %r
}

; CHECK-LABEL: @either_case(
; CHECK-NEXT: = {{and|or}} i8
; CHECK-NEXT: = add
; CHECK-NEXT: = icmp
; CHECK-NEXT: ret
define i1 @either_case(i8 noundef %c) {
  %upper.at = add i8 %c, -65
  %upper = icmp ult i8 %upper.at, 6
  %lower.at = add i8 %c, -97
  %lower = icmp ult i8 %lower.at, 6
  %r = select i1 %upper, i1 true, i1 %lower
  ret i1 %r
}

; CHECK-LABEL: @outcomes(
; CHECK-NEXT: fcmp one
; CHECK-NEXT: ret
define i1 @outcomes(double %a, double %b) {
  %less = fcmp olt double %a, %b
  %more = fcmp olt double %b, %a
  %r = select i1 %less, i1 true, i1 %more
  ret i1 %r
}

; The result is "not both", which the caller turns round again.
; CHECK-LABEL: @negated_twice(
; CHECK-NEXT: select i1 %a, i1 %b, i1 false
; CHECK-NEXT: ret
define i1 @negated_twice(i1 %a, i1 %b) {
  %not.a = xor i1 %a, true
  %not.b = xor i1 %b, true
  %either = select i1 %not.a, i1 true, i1 %not.b
  %r = xor i1 %either, true
  ret i1 %r
}
