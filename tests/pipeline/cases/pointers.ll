; cpus: canonical x86-64 neoverse-v2

@low = internal constant i32 3
@high = internal constant i32 9
@replaceable = weak constant i32 9

declare void @touch(ptr)
declare void @llvm.assume(i1)

; CHECK-LABEL: @skip_nothing(
; CHECK-NOT: = select
; CHECK: ret ptr
define ptr @skip_nothing(ptr %row, i32 %n) {
  %none = icmp eq i32 %n, 0
  %moved = getelementptr inbounds [12 x i8], ptr %row, i32 %n
  %r = select i1 %none, ptr %row, ptr %moved
  ret ptr %r
}

; CHECK-LABEL: @one_address(
; CHECK: select i1 %c, i64
; CHECK-NOT: = select
; CHECK: ret ptr
define ptr @one_address(i1 %c, ptr %rows, i64 %i, i64 %j) {
  %a = getelementptr inbounds { i32, i32, i32 }, ptr %rows, i64 %i
  %b = getelementptr inbounds { i32, i32, i32 }, ptr %rows, i64 %j
  %r = select i1 %c, ptr %a, ptr %b
  ret ptr %r
}

; A tag in the top bits is part of the address.
; CHECK-LABEL: @tag_stays(
; CHECK: 281474976710655
; CHECK: ret ptr
define ptr @tag_stays(i1 %c, ptr %p, i64 %x) {
  %bare = and i64 %x, 281474976710655
  %a = getelementptr i8, ptr %p, i64 %bare
  %b = getelementptr i8, ptr %p, i64 %x
  %r = select i1 %c, ptr %a, ptr %b
  ret ptr %r
}

; Equal addresses may belong to different objects.
; CHECK-LABEL: @provenance_stays(
; CHECK: select
; CHECK: ret ptr
define ptr @provenance_stays(ptr %p, ptr %q) {
  %end = getelementptr i8, ptr %p, i64 8
  %touches = icmp eq ptr %end, %q
  %r = select i1 %touches, ptr %end, ptr %q
  ret ptr %r
}

; CHECK-LABEL: @larger_by_reference(
; CHECK-NOT: alloca
; CHECK: load i64, ptr %p
; CHECK-NOT: load
; CHECK: ret i64
define i64 @larger_by_reference(ptr %p, i64 %floor) {
  %slot = alloca i64
  store i64 %floor, ptr %slot
  %x = load i64, ptr %p
  %less = icmp ult i64 %x, %floor
  %which = select i1 %less, ptr %slot, ptr %p
  %r = load i64, ptr %which
  ret i64 %r
}

; CHECK-LABEL: @a_store_may_alias(
; CHECK: %r = load i64, ptr %which
define i64 @a_store_may_alias(ptr %p, ptr %q, ptr %other) {
  %x = load i64, ptr %p
  %y = load i64, ptr %q
  store i8 0, ptr %other
  %less = icmp ult i64 %x, %y
  %which = select i1 %less, ptr %q, ptr %p
  %r = load i64, ptr %which
  ret i64 %r
}

; CHECK-LABEL: @a_store_overlaps(
; CHECK: %r = load i64, ptr %which
define i64 @a_store_overlaps(i1 %c, i64 %x) {
  %pair = alloca [2 x i64]
  %second = getelementptr i8, ptr %pair, i64 8
  %last = getelementptr i8, ptr %pair, i64 15
  store i64 %x, ptr %pair
  store i64 %x, ptr %second
  store i8 1, ptr %last
  %which = select i1 %c, ptr %pair, ptr %second
  %r = load i64, ptr %which
  ret i64 %r
}

; CHECK-LABEL: @a_call_may_write(
; CHECK: %r = load i64, ptr %which
define i64 @a_call_may_write(ptr %p, ptr %q) {
  %x = load i64, ptr %p
  %y = load i64, ptr %q
  call void @touch(ptr %p)
  %less = icmp ult i64 %x, %y
  %which = select i1 %less, ptr %q, ptr %p
  %r = load i64, ptr %which
  ret i64 %r
}

; %x is poison outside its range, and a second load is not.
; CHECK-LABEL: @a_promise_is_not_lent(
; CHECK: %r = load i64, ptr %which
define i64 @a_promise_is_not_lent(i1 %c, ptr %p, ptr %q, ptr %out) {
  %x = load i64, ptr %p, !range !0
  %y = load i64, ptr %q
  %which = select i1 %c, ptr %p, ptr %q
  %r = load i64, ptr %which
  %sum = add i64 %x, %y
  store i64 %sum, ptr %out
  ret i64 %r
}

; CHECK-LABEL: @constants(
; CHECK-NOT: load
; CHECK: ret i32
define i32 @constants(i1 %c) {
  %which = select i1 %c, ptr @low, ptr @high
  %r = load i32, ptr %which
  ret i32 %r
}

; CHECK-LABEL: @the_linker_may_choose(
; CHECK: load i32
define i32 @the_linker_may_choose(i1 %c) {
  %which = select i1 %c, ptr @low, ptr @replaceable
  %r = load i32, ptr %which
  ret i32 %r
}

; CHECK-LABEL: @never_null(
; CHECK-NEXT: store i32 1, ptr %p
define void @never_null(i1 %c, ptr %p) {
  %which = select i1 %c, ptr null, ptr %p
  store i32 1, ptr %which
  ret void
}

; CHECK-LABEL: @already_read(
; CHECK-NOT: select
; CHECK: ret i1 %c
define i1 @already_read(i1 %c, ptr %p, ptr %out) {
  %x = load i32, ptr %p
  store i32 %x, ptr %out
  %which = select i1 %c, ptr null, ptr %p
  %r = icmp eq ptr %which, null
  ret i1 %r
}

; CHECK-LABEL: @read_on_one_path(
; CHECK: icmp
define i1 @read_on_one_path(i1 %c, i1 %d, ptr %p) {
entry:
  br i1 %d, label %arm, label %join
arm:
  store i32 0, ptr %p
  br label %join
join:
  %which = select i1 %c, ptr null, ptr %p
  %r = icmp eq ptr %which, null
  ret i1 %r
}

; The call may not return.
; CHECK-LABEL: @null_until_the_call(
; CHECK-NEXT: select
define void @null_until_the_call(i1 %c, ptr %p) {
  %which = select i1 %c, ptr null, ptr %p
  call void @touch(ptr %which)
  store i32 1, ptr %which
  ret void
}

; CHECK-LABEL: @null_is_memory(
; CHECK-NEXT: select
define void @null_is_memory(i1 %c, ptr %p) null_pointer_is_valid {
  %which = select i1 %c, ptr null, ptr %p
  store i32 1, ptr %which
  ret void
}

; CHECK-LABEL: @assumed_later(
; CHECK: ret i32 %x
define i32 @assumed_later(i1 %c, i32 %x) {
  %r = select i1 %c, i32 %x, i32 -1
  %found = icmp sgt i32 %r, -1
  call void @llvm.assume(i1 %found)
  ret i32 %r
}

; Slots that are never alive together may share an address.
; CHECK-LABEL: @slots_with_lifetimes(
; CHECK: icmp eq ptr
define i1 @slots_with_lifetimes(i1 %c) {
  %a = alloca i32
  %b = alloca i32
  %d = alloca i32
  call void @llvm.lifetime.start.p0(ptr %a)
  call void @llvm.lifetime.end.p0(ptr %a)
  call void @llvm.lifetime.start.p0(ptr %d)
  %which = select i1 %c, ptr %a, ptr %b
  %r = icmp eq ptr %which, %d
  ret i1 %r
}

!0 = !{i64 0, i64 10}
