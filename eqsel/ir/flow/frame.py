"""Whether a function may be given a stack slot. No proof of IR sees what that does to its frame."""

from __future__ import annotations

import re
from typing import NamedTuple

from eqsel.ir.layout import Layout
from eqsel.ir.text.headers import parse_group, parse_header
from eqsel.ir.text.module import Function, Module
from eqsel.ir.text.symbols import code_flags

# Under each of these a function builds a frame of its own, on a stack that is aligned as usual.
_CONVENTIONS = re.compile(
    r"|(fast|cold|tail|swift|swifttail|win64|preserve_(most|all|none)|x86_64_sysv|x86_vectorcall)cc"
    r"|aarch64_(sve_)?vector_pcs|riscv_vector_cc"
)
# These leave the frame alone, or have the back end do what a slot needs.
_ATTRIBUTES = re.compile(
    r"alloc(kind|size)|alwaysinline|builtin|cold|convergent|denormal_fpenv|fn_ret_thunk_extern|hot"
    r"|inlinehint|jumptable|memory|minsize|mustprogress|no(builtin|callback|cf_check|duplicate|free)"
    r"|no(createundeforpoison|divergencesource|implicitfloat|inline|merge|nlazybind|outline|profile)"
    r"|no(recurse|redzone|return|sanitize_\w+|sync|unwind)|null_pointer_is_valid|optdebug|optsize"
    r"|disable_sanitizer_instrumentation|optforfuzzing|shadowcallstack|skipprofile|speculatable"
    r"|ssp|sspreq|sspstrong|strictfp|uwtable|vscale_range|willreturn"
    r'|"(target-\w+|tune-cpu|frame-pointer|[-\w]*-vector-width|[-\w]*-math(-f32)?|no-builtin.*'
    r"|stack-protector-buffer-size|probe-stack|stack-probe-size|no-stack-arg-probe|no-realign-stack"
    r"|alloc-[-\w]+|disable-tail-calls|no-jump-tables|less-precise-fpmad|reciprocal-estimates"
    r"|branch-[-\w]+|sign-return-address[-\w]*|guarded-control-stack|ptrauth-[-\w]+|hw-shadow-stack"
    r"|patchable-function[-\w]*|zero-call-used-regs|fentry-call|instrument-function-[-\w]+"
    r"|function-instrument|xray-[-\w]+|use-sample-profile|profile-sample-accurate|use-soft-float"
    r"|sample-profile-suffix-elision-policy|implicit-section-name|trap-func-name|fmv-features|any-cpu"
    r'|indirect-tls-seg-refs|no-inline-line-tables|function-inline-[-\w]+|inline-remark)"'
)


class SlotLimits(NamedTuple):
    forbidden_by: str  # the calling convention or attribute, or "" if a slot is allowed
    align: int  # more would have the stack realigned, which costs tail calls, or cannot be done
    takes_copies: bool  # `sspstrong` guards any frame from which an address goes to `memcpy`


def slot_limits(module: Module, function: Function) -> SlotLimits:
    header = parse_header(function.header)
    group = parse_group(module.attribute_groups.get(function.attribute_group, ""))
    unknown = [name for name, _ in group if not _ATTRIBUTES.fullmatch(name)]
    unknown += [word for word in header.extras if word in ("gc", "prefix", "prologue")]
    if not _CONVENTIONS.fullmatch(header.convention):
        unknown.insert(0, header.convention)
    align = Layout.of(module).stack_alignment
    align = min(align, code_flags(module).get("override-stack-alignment") or align)
    return SlotLimits(
        next(iter(unknown), ""), align, "sspstrong" not in module.attributes(function)
    )
