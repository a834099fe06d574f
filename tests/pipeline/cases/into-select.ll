; cpus: canonical znver3

; CHECK-LABEL: @remainder_by_choice(
; CHECK-NOT: = urem
; CHECK: ret
define i64 @remainder_by_choice(i64 noundef %n, i1 noundef %c) {
  %k = select i1 %c, i64 1, i64 64
  %r = urem i64 %n, %k
  ret i64 %r
}

; CHECK-LABEL: @lane_of_constants(
; CHECK-NEXT: select i1 %c, i32 20, i32 300
; CHECK-NEXT: ret
define i32 @lane_of_constants(i1 %c) {
  %v = select i1 %c, <2 x i32> <i32 10, i32 20>, <2 x i32> <i32 7, i32 300>
  %r = extractelement <2 x i32> %v, i32 1
  ret i32 %r
}

; `ne` pins the value down on the false arm.
; CHECK-LABEL: @known_on_false_arm(
; CHECK-NOT: = mul
; CHECK: ret
define i32 @known_on_false_arm(i32 noundef %n, i32 noundef %other) {
  %c = icmp ne i32 %n, 9
  %square = mul i32 %n, %n
  %r = select i1 %c, i32 %other, i32 %square
  ret i32 %r
}

; What the condition says must not reach the store.
; CHECK-LABEL: @known_in_its_arm_only(
; CHECK: %square = mul i32 %n, %n
; CHECK: store i32 %square
define i32 @known_in_its_arm_only(i32 %n, i32 %other, ptr %p) {
  %c = icmp eq i32 %n, 9
  %square = mul i32 %n, %n
  store i32 %square, ptr %p
  %r = select i1 %c, i32 %square, i32 %other
  ret i32 %r
}

; If %c is poison, a merged divide would divide by poison, which traps.
; CHECK-LABEL: @condition_may_be_poison(
; CHECK: {{(freeze i1 %c|sdiv i32 %n, %b)}}
; CHECK: ret
define i32 @condition_may_be_poison(i1 %c, i32 %n, i32 %a, i32 %b) {
  %x = sdiv i32 %n, %a
  %y = sdiv i32 %n, %b
  %r = select i1 %c, i32 %x, i32 %y
  ret i32 %r
}

; CHECK-LABEL: @same_address(
; CHECK: = select
define ptr @same_address(ptr %p, ptr %q) {
  %c = icmp ne ptr %p, %q
  %r = select i1 %c, ptr %p, ptr %q
  ret ptr %r
}

; CHECK-LABEL: @into_phi(
; CHECK: phi i32 [ 12, %entry ], [ 200, %other ]
; CHECK-NEXT: ret
define i32 @into_phi(i1 %c) {
entry:
  br i1 %c, label %join, label %other
other:
  call void @effect()
  br label %join
join:
  %k = phi i32 [ 6, %entry ], [ 100, %other ]
  %r = shl i32 %k, 1
  ret i32 %r
}

declare void @effect()

; The divide stays after the call, which may never return.
; CHECK-LABEL: @divide_stays_out_of_phi(
; CHECK: join:
; CHECK: call void @effect()
; CHECK-NEXT: udiv
define i32 @divide_stays_out_of_phi(i1 %c, i32 %d) {
entry:
  br i1 %c, label %join, label %other
other:
  br label %join
join:
  %k = phi i32 [ 6, %entry ], [ %d, %other ]
  call void @effect()
  %r = udiv i32 600, %k
  ret i32 %r
}

; On the first edge the rules find that `x | 0` is `x`.
; CHECK-LABEL: @unit_on_one_edge(
; CHECK: [[SET:%.*]] = or i32 %flags, %x
; CHECK: phi i32 [ %x, %entry ], [ [[SET]], %read ]
define i32 @unit_on_one_edge(i1 %c, i32 %x, ptr %p) {
entry:
  br i1 %c, label %read, label %join
read:
  %flags = load volatile i32, ptr %p
  br label %join
join:
  %more = phi i32 [ 0, %entry ], [ %flags, %read ]
  %r = or i32 %more, %x
  ret i32 %r
}
