; cpus: x86-64

; CHECK-LABEL: @greatest_saturated_sum(
; CHECK-NEXT: @llvm.smax
; CHECK-NEXT: @llvm.sadd.sat
; CHECK-NEXT: ret
define i32 @greatest_saturated_sum(i32 %x, i32 %y, i32 %z) {
  %v0 = call i32 @llvm.sadd.sat(i32 %x, i32 %y)
  %v1 = call i32 @llvm.sadd.sat(i32 %z, i32 %x)
  %v2 = call i32 @llvm.smax(i32 %v0, i32 %v1)
  ret i32 %v2
}

; CHECK-LABEL: @least_room_left(
; CHECK: @llvm.usub.sat
; CHECK-NEXT: ret
define i64 @least_room_left(i64 %X, i64 %Y, i32 %z) {
  %v0 = call i64 @llvm.usub.sat(i64 %X, i64 %Y)
  %v1 = zext i32 %z to i64
  %v2 = call i64 @llvm.usub.sat(i64 %X, i64 %v1)
  %v3 = call i64 @llvm.umin(i64 %v0, i64 %v2)
  ret i64 %v3
}

; CHECK-LABEL: @first_bit_of_either(
; CHECK-NEXT: or i64
; CHECK-NEXT: @llvm.cttz
; CHECK-NEXT: ret
define i64 @first_bit_of_either(i64 %X, i64 %Y) {
  %v0 = call i64 @llvm.cttz(i64 %X, i1 false)
  %v1 = call i64 @llvm.cttz(i64 %Y, i1 false)
  %v2 = call i64 @llvm.umin(i64 %v0, i64 %v1)
  ret i64 %v2
}

; The arithmetic gives 0 for a count of 64.
; CHECK-LABEL: @nibbles_needed(
; CHECK-NOT: select
; CHECK: @llvm.ctlz.i64(i64 %X, i1 false)
; CHECK-NOT: select
; CHECK: ret
define i64 @nibbles_needed(i64 %X) {
  %v0 = icmp ne i64 %X, 0
  %v1 = call i64 @llvm.ctlz(i64 %X, i1 true)
  %v2 = sub nuw nsw i64 67, %v1
  %v3 = lshr i64 %v2, 2
  %v4 = select i1 %v0, i64 %v3, i64 0
  ret i64 %v4
}

; CHECK-LABEL: @either_step(
; CHECK-NOT: select
; CHECK: and i64
; CHECK-NOT: select
; CHECK: ret
define i1 @either_step(i64 %X) {
  %v0 = icmp sgt i64 %X, 2
  %v1 = select i1 %v0, i64 13, i64 -3
  %v2 = icmp eq i64 %X, %v1
  ret i1 %v2
}

; CHECK-LABEL: @divide_by_chosen_power(
; CHECK-NOT: udiv
; CHECK: lshr
; CHECK-NEXT: ret
define i32 @divide_by_chosen_power(i32 %x, i1 %c, i32 %y) {
  %v0 = shl i32 2, %y
  %v1 = select i1 %c, i32 16, i32 %v0
  %v2 = udiv i32 %x, %v1
  ret i32 %v2
}

; CHECK-LABEL: @saturate_by_halves(
; CHECK-NOT: select
; CHECK: trunc
; CHECK-NEXT: ret
define <4 x i16> @saturate_by_halves(<4 x i32> %x) {
  %v0 = lshr <4 x i32> %x, splat (i32 16)
  %v1 = trunc <4 x i32> %v0 to <4 x i16>
  %v2 = trunc <4 x i32> %x to <4 x i16>
  %v3 = ashr <4 x i16> %v2, splat (i16 15)
  %v4 = icmp eq <4 x i16> %v1, %v3
  %v5 = ashr <4 x i32> %x, splat (i32 31)
  %v6 = trunc <4 x i32> %v5 to <4 x i16>
  %v7 = xor <4 x i16> %v6, splat (i16 32767)
  %v8 = select <4 x i1> %v4, <4 x i16> %v2, <4 x i16> %v7
  ret <4 x i16> %v8
}

; CHECK-LABEL: @either_bit(
; CHECK-NEXT: or i32 %y, 8
define i32 @either_bit(i32 %x, i32 %y) {
  %v0 = and i32 %x, %y
  %v1 = icmp ne i32 %v0, 0
  %v2 = lshr i32 %x, 3
  %v3 = and i32 %v2, 1
  %v4 = select i1 %v1, i32 1, i32 %v3
  ret i32 %v4
}

; The divide that follows would trap if %by were zero.
; CHECK-LABEL: @divisor_is_not_zero(
; CHECK-NOT: = icmp
; CHECK: ret i8
define i8 @divisor_is_not_zero(i8 %x, i8 %y, ptr %out) {
  %by = xor i8 %x, %y
  %none = icmp eq i8 %by, 0
  store i1 %none, ptr %out
  %r = udiv i8 %x, %by
  ret i8 %r
}

declare void @may_not_return(i1)

; CHECK-LABEL: @divisor_may_be_zero_until_then(
; CHECK: call void @may_not_return(i1 %
define i8 @divisor_may_be_zero_until_then(i8 %x, i8 %y) {
  %by = xor i8 %x, %y
  %none = icmp eq i8 %by, 0
  call void @may_not_return(i1 %none)
  %r = udiv i8 %x, %by
  ret i8 %r
}
