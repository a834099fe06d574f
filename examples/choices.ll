; Some selects for the rules to work on, and branches whose arms differ in length.
target triple = "x86_64-unknown-linux-gnu"

define i32 @bucket(i1 noundef %coarse, i32 noundef %n) {
  %width = select i1 %coarse, i32 64, i32 8
  %index = urem i32 %n, %width
  ret i32 %index
}

define i32 @clamp_twice(i32 noundef %x) {
  %low = call i32 @llvm.smax.i32(i32 %x, i32 0)
  %byte = call i32 @llvm.smin.i32(i32 %low, i32 255)
  %again = call i32 @llvm.smax.i32(i32 %byte, i32 16)
  ret i32 %again
}

define i1 @is_digit(i32 noundef %c) {
  %from = icmp sge i32 %c, 48
  %to = icmp sle i32 %c, 57
  %both = and i1 %from, %to
  ret i1 %both
}

define i32 @merge_flags(i32 noundef %a, i32 noundef %b, i32 noundef %mask) {
  %x = and i32 %a, %mask
  %y = and i32 %b, %mask
  %r = or i32 %x, %y
  ret i32 %r
}

define i32 @ask_twice(i1 noundef %c, i32 noundef %x, i32 noundef %y, i32 noundef %z) {
  %inner = select i1 %c, i32 %x, i32 %y
  %outer = select i1 %c, i32 %inner, i32 %z
  ret i32 %outer
}

define i32 @cancel(i1 noundef %c, i32 noundef %x, i32 noundef %y) {
  %sum = add i32 %x, %y
  %other = sub i32 %sum, %x
  %r = select i1 %c, i32 %other, i32 %y
  ret i32 %r
}

define void @keep(i1 noundef %c, ptr %out, i32 %x) {
  br i1 %c, label %then, label %done
then:
  store i32 %x, ptr %out
  br label %done
done:
  ret void
}

define i64 @mix(i1 noundef %c, i64 %x, i64 %k) {
entry:
  br i1 %c, label %then, label %done
then:
  %a = mul i64 %x, %k
  %b = xor i64 %a, %x
  %d = mul i64 %b, %k
  br label %done
done:
  %r = phi i64 [ %d, %then ], [ %x, %entry ]
  ret i64 %r
}

define double @scale(i1 noundef %c, double %x, double %by) {
entry:
  br i1 %c, label %then, label %done
then:
  %q = fdiv double %x, %by
  br label %done
done:
  %r = phi double [ %q, %then ], [ %x, %entry ]
  ret double %r
}
