"""x86-64 in AT&T syntax, where the destination comes last."""

from __future__ import annotations

import re
from functools import lru_cache

from eqsel.backend.syntax.step import FLAGS, Role, Step, split_instruction

_REGISTER = re.compile(r"%(\w+)")
_PREFIX = re.compile(r"^\s*(rep|lock|notrack)[\s;]+(?=\w)")
_NO_DESTINATION = re.compile(
    r"(cmp|test|bt|push|i?div|mul|call|ret)[bwlq]?$|v?u?comis|v?ptest|vtest|k(or)?test|j|nop"
)
_OVERWRITES = re.compile(
    r"mov(?![lh]+p)|lea|set|pop|k|v(?!fn?m|pternlog|perm[it]2|pdp)|cvt(?!si2|ss2sd|sd2ss)"
    r"|pshuf[dlh]|pmov|pabs|pextr|extractps|[lt]zcnt|andn[lq]|bextr|bls|bzhi|(sh[lr]|sar|ror|mul)x"
    r"|pdep|pext|(sqrt|round)p|phminpos"
)
_WRITES_FLAGS = re.compile(
    r"(add|sub|andn?|or|xor|neg|inc|dec|sh[lr]d?|sar|ro[lr]|adc|sbb|i?mul|i?div|cmp|test|bt[crs]?"
    r"|bs[fr]|[lt]zcnt|popcnt|bextr|bls(i|r|msk)|bzhi|xadd)[bwlq]?$|v?u?comis|v?ptest|vtest|k(or)?test"
)
_READS_FLAGS = re.compile(r"cmov|set|adc|sbb|j(?!mp)")
_IDIOM = re.compile(r"(xor|sub)[lq]$|v?(pxor|xorp|psub[bwdq]|pcmpgt|pcmpeq)")
_COPY = re.compile(r"mov[bwlq]$|v?mov(ap[sd]|dqa(64)?)$")
_WIDE_ARITHMETIC = re.compile(r"i?(mul|div)[bwlq]$")
_NARROW = re.compile(r"%([a-d][lhx]|[sd]il?|[sb]pl?|r\d+[bw])$")
_SIGN_EXTENSIONS = {
    **dict.fromkeys(("cbtw", "cwtl", "cltq"), "a"),
    **dict.fromkeys(("cwtd", "cltd", "cqto"), "d"),
}


@lru_cache(maxsize=256)
def _widest(name: str) -> str:
    if name[1:3] == "mm":
        return f"v{name[3:]}"
    if match := re.fullmatch(r"[re]?([a-d])[xlh]|[re]?([sd]i|[sb]p)l?|(r\d+)[bwd]?", name):
        return match[1] or match[2] or match[3]
    return name


@lru_cache(maxsize=1 << 12)
def _registers(operand: str) -> tuple[str, ...]:
    return tuple(_widest(name) for name in _REGISTER.findall(operand) if name != "rip")


@lru_cache(maxsize=1 << 12)
def _kind(operand: str) -> str:
    operand = operand.lstrip("*")
    if "(" in operand or ":" in operand:
        return "m"
    if not operand.startswith("%"):
        return "i"
    return operand[1] if operand[2:4] == "mm" or operand[1] == "k" else "r"


def _address_kind(operand: str) -> str:
    """`lea` is slower with three parts, and on some CPUs with a scale."""
    offset, _, inside = operand.partition("(")
    base, index, scale = (*inside.rstrip(")").split(","), "", "")[:3]
    return "a3" if offset and base and index else "as" if scale else "a"


@lru_cache(maxsize=1 << 15)
def read(line: str) -> Step:
    mnemonic, operands = split_instruction(_PREFIX.sub("", line))
    kinds = [_kind(operand) for operand in operands]
    if mnemonic.startswith("lea") and operands:
        kinds[0] = _address_kind(operands[0])
    reads: list[str] = []
    address: list[str] = []
    for operand, kind in zip(operands, kinds, strict=True):
        (address if kind == "m" else reads).extend(_registers(operand))
    role: Role = ""
    writes: list[str] = []
    if mnemonic in _SIGN_EXTENSIONS:
        reads, writes = ["a"], [_SIGN_EXTENSIONS[mnemonic]]
    elif len(operands) == 1 and _WIDE_ARITHMETIC.match(mnemonic):
        writes = ["a"] if mnemonic[-1] == "b" else ["a", "d"]
        reads += writes if "div" in mnemonic else ["a"]
    elif kinds and kinds[-1] not in "mi" and not _NO_DESTINATION.match(mnemonic):
        destination, *mask = _registers(operands[-1])
        writes = [destination, *(_registers(operands[1]) if mnemonic.startswith("mulx") else ())]
        merges = (mask and "{z}" not in operands[-1] and "blendm" not in mnemonic) or (
            mnemonic in ("movss", "movsd") and kinds[0] == "x"
        )
        three_operand = mnemonic.startswith("imul") and len(operands) == 3
        if (three_operand or _OVERWRITES.match(mnemonic)) and not merges:
            reads.remove(destination)
        if len(operands) > 1 and operands[0] == operands[1] and _IDIOM.match(mnemonic):
            reads, kinds = [], [*kinds, "same"]
        if _COPY.match(mnemonic) and kinds[0] == kinds[1] and not mask:
            role = "copy"
        elif _NARROW.match(operands[-1]):
            role = "partial"
    if mnemonic.startswith(("push", "pop")) and "cnt" not in mnemonic:
        reads, writes = [*reads, "sp"], [*writes, "sp"]
    elif mnemonic.startswith(("call", "ret")):
        role = "call" if mnemonic[0] == "c" else "return"
    elif mnemonic[0] == "j":
        role = "branch"
    reads += [FLAGS] if _READS_FLAGS.match(mnemonic) else []
    writes += [FLAGS] if _WRITES_FLAGS.match(mnemonic) else []
    key = f"{mnemonic}:{','.join(kinds)}"
    return Step(line, key, tuple(reads), tuple(writes), tuple(address), role)
