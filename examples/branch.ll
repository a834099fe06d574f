; A branch that `clang-22 -O2` keeps, since its arm stores.
target triple = "x86_64-unknown-linux-gnu"

; if (__builtin_unpredictable(c)) *p = x, n++; return n;
define i64 @keep_if(i1 noundef zeroext %c, ptr noundef %p, i32 noundef %x, i64 noundef %n) {
entry:
  br i1 %c, label %keep, label %done, !unpredictable !0
keep:
  store i32 %x, ptr %p
  %more = add i64 %n, 1
  br label %done
done:
  %count = phi i64 [ %more, %keep ], [ %n, %entry ]
  ret i64 %count
}

!0 = !{}
