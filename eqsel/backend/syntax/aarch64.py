"""AArch64, where the destination comes first."""

from __future__ import annotations

import re
from functools import lru_cache

from eqsel.backend.syntax.step import FLAGS, Step, split_instruction

_REGISTER = re.compile(r"(?<![\w.:$#])(?:([wxbhsdqvzp])(\d+)|sp)\b")
_NO_DESTINATION = re.compile(r"f?c?cm[pn]e?$|tst$|st|b$|b\.|bl?r?$|[ct]bn?z|ret|prfm|ptest")
_KEEPS_DESTINATION = re.compile(
    r"movk|bsl|bi[tf]$|bfi|bfxil|[fsu]?ml[as]|s[lr]i|[su]r?sra|tbx|[su]aba|[su]adalp|[su]dot|\w+n2$"
)
_WRITES_FLAGS = re.compile(r"f?c?cm[pn]e?$|tst$|(add|sub|and|bic|adc|sbc|neg|ngc)s$|ptest|while")
_READS_FLAGS = re.compile(r"f?cs(el|et|inc|inv|neg)|cin[cv]|cneg|f?ccm|adc|sbc|ngc|b\.")
_BRANCH = re.compile(r"br?$|b\.|[ct]bn?z")
_SHIFT = re.compile(r"([lam]s[lr]|ror|[su]xt[bhwx])\b")


def _registers(operand: str) -> list[str]:
    return [
        ("sp" if not bank else f"x{number}" if bank in "wx" else f"{'pv'[bank != 'p']}{number}")
        for bank, number in _REGISTER.findall(operand)
    ]


def _kind(operand: str) -> str:
    if operand[0] == "[":
        return "m!" if operand.endswith("!") else "m"
    if shift := _SHIFT.match(operand):
        return "lsl4" if re.fullmatch(r"lsl #[1-4]", operand) else shift[1]
    if operand in ("wzr", "xzr"):
        return operand[0]
    if operand == "sp":
        return "x"
    if _REGISTER.search(operand):
        return re.sub(r"(?<![.\d])\d+|\s", "", operand).replace(",", "+")
    return "0" if re.fullmatch(r"#0+(\.0)?", operand) else "i"


@lru_cache(maxsize=1 << 15)
def read(line: str) -> Step:
    mnemonic, operands = split_instruction(line)
    kinds = [_kind(operand) for operand in operands]
    results = 0 if _NO_DESTINATION.match(mnemonic) else 2 if mnemonic.startswith("ldp") else 1
    writes = [name for operand in operands[:results] for name in _registers(operand)]
    reads: list[str] = []
    address: list[str] = []
    for operand in operands[results:]:
        (address if operand[0] == "[" else reads).extend(_registers(operand))
    in_place = mnemonic in ("orr", "bic") and kinds[1] in "i0"
    if results and operands and (in_place or "[" in kinds[0] or _KEEPS_DESTINATION.match(mnemonic)):
        reads += writes
    if "m!" in kinds or "m" in kinds[:-1]:
        writes += [f"{name}!" for name in address[:1]]  # the base is ready long before the data
    reads += [FLAGS] if _READS_FLAGS.match(mnemonic) else []
    writes += [FLAGS] if _WRITES_FLAGS.match(mnemonic) else []
    step = Step(line, f"{mnemonic}:{','.join(kinds)}", tuple(reads), tuple(writes), tuple(address))
    if mnemonic == "ret":
        return step._replace(reads=("x30",), role="return")
    if mnemonic in ("bl", "blr"):
        return step._replace(writes=("x30",), role="call")
    if _BRANCH.match(mnemonic):
        return step._replace(role="branch")
    copies = mnemonic in ("mov", "fmov") and len(reads) == 1 and kinds[0] == kinds[1]
    return step._replace(role="copy") if copies else step
