"""Whether two outputs of a compiler hold the same program."""

from __future__ import annotations

import re

# Comments name blocks only when the input was IR, and debug information brings labels of its own.
_ASIDES = re.compile(
    rb'\s*(?:#|//|;) ?[^"\d\n-][^"\n]*$|\n\t\.file\t\d.*|\n\.?Ltmp\d+:|(?<=Ltmp)\d+', re.M
)
_DEBUG_SECTION = re.compile(rb"\n\t\.section\t(?:\.debug_|__DWARF)(?:(?!\n\t\.section\t).)*", re.S)


def same_assembly(first: bytes, second: bytes) -> bool:
    one, other = (_ASIDES.sub(b"", _DEBUG_SECTION.sub(b"", text)) for text in (first, second))
    return one == other


def same_apart_from_debug_info(first: bytes, second: bytes) -> bool:
    """For objects and programs. The back end's record of where variables live does not repeat."""
    from eqsel.backend.codegen import outline
    from eqsel.backend.worker import BackEndError, isolated

    try:
        return isolated(outline, first) == isolated(outline, second)
    except BackEndError:
        return False


def same_linkage(first: bytes, second: bytes) -> bool:
    """Whether two links have as many symbols, imports, exports and constructors.

    Linking a module again puts its functions in another order, so bytes cannot be compared.
    """
    from eqsel.backend.codegen import tables
    from eqsel.backend.worker import BackEndError, isolated

    try:
        return isolated(tables, first) == isolated(tables, second)
    except BackEndError:
        return False
