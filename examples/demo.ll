; Three C functions as `clang-22 -O2` leaves them. Running `opt -O2` again changes nothing.
target triple = "x86_64-unknown-linux-gnu"

; return size & 7 ? (size | 7) + 1 : size;
define i32 @round_up_to_8(i32 noundef %size) {
  %low = and i32 %size, 7
  %aligned = icmp eq i32 %low, 0
  %last = or i32 %size, 7
  %next = add i32 %last, 1
  %rounded = select i1 %aligned, i32 %size, i32 %next
  ret i32 %rounded
}

; return x < 0 ? (x + 1) >> 1 : x >> 1;
define i32 @halve_toward_zero(i32 noundef %x) {
  %negative = icmp slt i32 %x, 0
  %nudged = add nsw i32 %x, 1
  %up = ashr i32 %nudged, 1
  %down = lshr i32 %x, 1
  %half = select i1 %negative, i32 %up, i32 %down
  ret i32 %half
}

; return n & 1 ? n + 1 : n;
define i32 @round_up_to_even(i32 noundef %n) {
  %odd = and i32 %n, 1
  %even = add i32 %odd, %n
  ret i32 %even
}
