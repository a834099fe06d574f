; cpus: canonical

; CHECK-LABEL: @weights_follow_the_arms(
; CHECK-NEXT: %r = select i1 %c, i32 %b, i32 %a, !prof [[SWAPPED:![0-9]+]]
define i32 @weights_follow_the_arms(i1 %c, i32 %a, i32 %b) {
  %not = xor i1 %c, true
  %r = select i1 %not, i32 %a, i32 %b, !prof !0
  ret i32 %r
}

; CHECK-LABEL: @hints_move_inwards(
; CHECK-NEXT: %r.select = select i1 %c, i32 %a, i32 %b, !prof [[SAME:![0-9]+]], !unpredictable
define float @hints_move_inwards(i1 %c, i32 %a, i32 %b) {
  %x = sitofp i32 %a to float
  %y = sitofp i32 %b to float
  %r = select i1 %c, float %x, float %y, !prof !0, !unpredictable !1
  ret float %r
}

; CHECK-LABEL: @locations(
; CHECK-NEXT: #dbg_value(float poison,
; CHECK-NEXT: = select {{.*}}, !dbg [[LINE:![0-9]+]]
; CHECK-NEXT: %r = sitofp {{.*}}, !dbg [[LINE]]
; CHECK-NEXT: #dbg_value(float %r,
define float @locations(i1 %c, i32 %a, i32 %b) !dbg !5 {
  %x = sitofp i32 %a to float, !dbg !7
    #dbg_value(float %x, !6, !DIExpression(), !7)
  %y = sitofp i32 %b to float, !dbg !7
  %r = select i1 %c, float %x, float %y, !dbg !8
    #dbg_value(float %r, !6, !DIExpression(), !8)
  ret float %r, !dbg !7
}

; CHECK-DAG: [[SWAPPED]] = !{!"branch_weights", i32 7, i32 3}
; CHECK-DAG: [[SAME]] = !{!"branch_weights", i32 3, i32 7}
; CHECK-DAG: [[LINE]] = !DILocation(line: 9,

!llvm.dbg.cu = !{!2}
!llvm.module.flags = !{!4}
!0 = !{!"branch_weights", i32 3, i32 7}
!1 = !{}
!2 = distinct !DICompileUnit(language: DW_LANG_C11, file: !3, emissionKind: FullDebug)
!3 = !DIFile(filename: "a.c", directory: "/")
!4 = !{i32 2, !"Debug Info Version", i32 3}
!5 = distinct !DISubprogram(name: "locations", file: !3, type: !9, spFlags: DISPFlagDefinition, unit: !2)
!6 = !DILocalVariable(name: "v", scope: !5, file: !3)
!7 = !DILocation(line: 2, scope: !5)
!8 = !DILocation(line: 9, scope: !5)
!9 = !DISubroutineType(types: !1)
