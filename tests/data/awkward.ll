; Much of LLVM's syntax. Tests give the names that start with `N.` harder spellings.
source_filename = "N.file"
target triple = "x86_64-unknown-linux-gnu"

module asm "# N.comment !"

%N.type = type { i32, ptr }
$N.group = comdat any

@N.text = constant [24 x i8] c"\0Adefine void @f() {\0A}\0A%x", section "N.section"
@N.table = global [1 x ptr] [ptr blockaddress(@N.jump, %N.far)]
@N.alias = alias i32 (i32, i32), ptr @N.choose

declare i32 @N.personality(...)
declare void @N.throw(i32) "a-key"="N.value"

define range(i32 0, 99) i32 @N.choose(i32 noundef signext %N.a, i32 %N.b) #0 comdat($N.group) !dbg !3 {
N.entry:
  %N.less = icmp slt i32 %N.a, %N.b, !dbg !5
    #dbg_value(i1 %N.less, !6, !DIExpression(), !5)
  %N.k = select i1 %N.less, i32 4, i32 16, !prof !8, !dbg !5
    #dbg_value(!DIArgList(i32 %N.k, i32 %N.a), !6, !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_LLVM_arg, 1, DW_OP_plus, DW_OP_stack_value), !5)
  %N.q = udiv i32 %N.a, %N.k, !custom.kind !9
  switch i32 %N.q, label %N.done [
    i32 0, label %N.zero
    i32 -1, label %N.done
  ], !prof !10
N.zero:
  %N.m = tail call i32 @llvm.smin.i32(i32 %N.a, i32 7) "a-key"
  br label %N.done
N.done:
  %N.r = phi i32 [ %N.q, %N.entry ], [ %N.q, %N.entry ], [ %N.m, %N.zero ]
  ret i32 %N.r
}

define { i32, <2 x float> } @N.unwind(ptr addrspace(1) %N.p, ptr byval(%N.type) align 8 %N.s, i1 %N.c, ...) section "N.place" personality ptr @N.personality {
  %1 = load atomic volatile i32, ptr addrspace(1) %N.p syncscope("N.scope") acquire, align 4
  %2 = getelementptr inbounds %N.type, ptr %N.s, i64 0, i32 1
  %3 = select i1 %N.c, ptr %2, ptr getelementptr (i8, ptr @N.text, i64 3)
  %4 = cmpxchg ptr %3, i32 0, i32 %1 seq_cst monotonic
  invoke void @N.throw(i32 %1) [ "N.bundle"(i32 %1) ] to label %5 unwind label %N.pad
5:
  %N.v = select nnan i1 %N.c, <2 x float> <float 1.0, float poison>, <2 x float> zeroinitializer
  %N.w = shufflevector <2 x float> %N.v, <2 x float> poison, <2 x i32> <i32 1, i32 poison>
  br i1 %N.c, label %N.join, label %N.other
N.other:
  %N.pair = insertvalue { i32, <2 x float> } { i32 1, <2 x float> undef }, <2 x float> %N.w, 1
  br label %N.join
N.join:
  %N.both = phi { i32, <2 x float> } [ %N.pair, %N.other ], [ { i32 2, <2 x float> zeroinitializer }, %5 ]
  ret { i32, <2 x float> } %N.both
N.pad:
  %N.caught = landingpad { ptr, i32 } cleanup catch ptr @N.text filter [0 x ptr] zeroinitializer
  resume { ptr, i32 } %N.caught
}

define internal i32 @N.jump(ptr %N.to, i32 %N.n) prefix i32 7 {
  %N.out = callbr i32 asm "# N.code", "=r,r,!i"(i32 %N.n) to label %N.near [label %N.far]
N.near:
  indirectbr ptr %N.to, [label %N.far]
N.far:
  %N.at = phi ptr [ blockaddress(@N.jump, %N.far), %0 ], [ null, %N.near ]
  %N.same = icmp eq ptr %N.at, %N.to
  %N.bit = zext i1 %N.same to i32
  ret i32 %N.bit
}

define <vscale x 2 x i64> @0(<vscale x 2 x i64> %N.x, <vscale x 2 x i1> %N.mask, x86_fp80 %N.wide, target("N.opaque", i8, 1) %N.t) {
  %N.neg = fneg x86_fp80 %N.wide
  %N.y = select <vscale x 2 x i1> %N.mask, <vscale x 2 x i64> %N.x, <vscale x 2 x i64> splat (i64 1)
  ret <vscale x 2 x i64> %N.y
}

define void @N.funclets() personality ptr @N.personality {
  invoke void @N.throw(i32 0) to label %N.leave unwind label %N.dispatch
N.dispatch:
  %N.switch = catchswitch within none [label %N.handler] unwind to caller
N.handler:
  %N.token = catchpad within %N.switch [ptr null]
  catchret from %N.token to label %N.leave
N.leave:
  ret void
}

attributes #0 = { nounwind "target-cpu"="znver3" "a-key"="N.value" }

!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!0}

!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_C11, file: !2, emissionKind: FullDebug)
!2 = !DIFile(filename: "N.file", directory: "/")
!3 = distinct !DISubprogram(name: "N.name", scope: !2, file: !2, line: 1, type: !4, spFlags: DISPFlagDefinition, unit: !1)
!4 = !DISubroutineType(types: !9)
!5 = !DILocation(line: 2, column: 3, scope: !3)
!6 = !DILocalVariable(name: "N.variable", scope: !3, type: !7)
!7 = !DIBasicType(name: "int", size: 32, encoding: DW_ATE_signed)
!8 = !{!"branch_weights", i32 1, i32 9}
!9 = !{}
!10 = !{!"branch_weights", i32 1, i32 2, i32 3}
