"""Loops of a few turns, alone or inside another, to merge and to peel."""

_EXIT = """exit:
  ret i64 %more
}
!0 = distinct !{!0, !2}
!1 = distinct !{!1}
!2 = !{!"llvm.loop.mustprogress"}"""


def records(fold="add", start="0", skips=False, counts_turns=False):
    """Folds each run of bytes that ends in a negative one into a word of the output."""
    way_in = "br i1 %empty, label %close, label %inner" if skips else "br label %inner"
    passed = ", [ %first, %outer ]" * skips, ", [ 7, %outer ]" * skips
    return f"""
define i64 @f(ptr %in, ptr %end, ptr %out) {{
entry:
  br label %outer
outer:
  %from = phi ptr [ %in, %entry ], [ %stop, %close ]
  %count = phi i64 [ 0, %entry ], [ %more, %close ]
  %first = getelementptr i8, ptr %from, i64 1
  {"%tag = load i8, ptr %from" * skips}
  {"%empty = icmp eq i8 %tag, -1" * skips}
  {way_in}
inner:
  %at = phi ptr [ %from, %outer ], [ %after, %inner ]
  %sum = phi i64 [ {start}, %outer ], [ %folded, %inner ]
  %byte = load i8, ptr %at
  %wide = zext i8 %byte to i64
  %folded = {fold} i64 %sum, {"1" if counts_turns else "%wide"}
  %after = getelementptr i8, ptr %at, i64 1
  %ends = icmp slt i8 %byte, 0
  br i1 %ends, label %close, label %inner, !llvm.loop !0
close:
  %stop = phi ptr [ %after, %inner ]{passed[0]}
  %word = phi i64 [ %folded, %inner ]{passed[1]}
  %to = getelementptr i64, ptr %out, i64 %count
  store i64 %word, ptr %to
  %more = add i64 %count, 1
  %last = icmp eq ptr %stop, %end
  br i1 %last, label %exit, label %outer, !llvm.loop !1
{_EXIT}"""


def words(start="0", fold="add"):
    """A `while` loop as LLVM rotates it. It folds each run of bytes over 32, up to a zero."""
    return f"""
define i64 @f(ptr %in, ptr %end, ptr %out) {{
entry:
  %first = load i8, ptr %in
  br label %outer
outer:
  %from = phi ptr [ %in, %entry ], [ %on, %close ]
  %count = phi i64 [ 0, %entry ], [ %more, %close ]
  %lead = phi i8 [ %first, %entry ], [ %then, %close ]
  %enters = icmp ugt i8 %lead, 32
  br i1 %enters, label %inner, label %close
inner:
  %at = phi ptr [ %from, %outer ], [ %after, %inner ]
  %sum = phi i64 [ {start}, %outer ], [ %folded, %inner ]
  %byte = phi i8 [ %lead, %outer ], [ %next, %inner ]
  %wide = zext i8 %byte to i64
  %folded = {fold} i64 %sum, %wide
  %after = getelementptr i8, ptr %at, i64 1
  %next = load i8, ptr %after
  %stays = icmp ugt i8 %next, 32
  br i1 %stays, label %inner, label %close, !llvm.loop !0
close:
  %stop = phi ptr [ %from, %outer ], [ %after, %inner ]
  %word = phi i64 [ 0, %outer ], [ %folded, %inner ]
  %to = getelementptr i64, ptr %out, i64 %count
  store i64 %word, ptr %to
  %more = add i64 %count, 1
  %on = getelementptr i8, ptr %stop, i64 1
  %then = load i8, ptr %on
  %last = icmp eq i8 %then, 0
  br i1 %last, label %exit, label %outer, !llvm.loop !1
{_EXIT}"""


SHORT_SUM = """
define i64 @f(ptr %words, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %sum = phi i64 [ 0, %entry ], [ %more, %loop ]
  %at = getelementptr i8, ptr %words, i64 %i
  %byte = load i8, ptr %at
  %wide = zext i8 %byte to i64
  %more = add i64 %sum, %wide
  %next = add i64 %i, 1
  %last = icmp eq i64 %next, %n
  br i1 %last, label %exit, label %loop
exit:
  ret i64 %more
}"""


def scoped(text):
    """Each turn's load and store are apart, which says nothing of those of two turns."""
    load = "%byte = load i8, ptr %at"
    turn = f"""call void @llvm.experimental.noalias.scope.decl(metadata !12)
      {load}, !alias.scope !12, !llvm.access.group !13
      store i8 %byte, ptr @last, !noalias !12"""
    return f"""@last = global i8 0
      {text.replace(load, turn)}
      !10 = distinct !{{!10}}
      !11 = distinct !{{!11, !10}}
      !12 = !{{!11}}
      !13 = distinct !{{}}"""
