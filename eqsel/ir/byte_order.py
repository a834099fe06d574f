"""Which end of a value comes first in memory."""

from __future__ import annotations

from functools import cache

# By LLVM's canonical names, to which it maps spellings such as `ppc64`, `armv7eb` and `bpf`.
_BIG_ENDIAN = (
    *("aarch64_be", "armeb", "bpfeb", "lanai", "m68k", "mips", "mips64", "powerpc", "powerpc64"),
    *("riscv32be", "riscv64be", "s390x", "sparc", "sparcv9", "tce", "thumbeb"),
)


@cache
def is_big_endian(data_layout: str, triple: str) -> bool:
    """As in LLVM's tools, the triple decides when there is no layout."""
    if data_layout:
        return [part for part in data_layout.split("-") if part in ("e", "E")][-1:] == ["E"]
    from llvmlite.binding import get_triple_parts

    return get_triple_parts(triple).Arch in _BIG_ENDIAN
