"""Where the values that a region defines are live outside it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from eqsel.ir.flow.values import Values


def live_in(values: Values, inside: Collection[str], names: Iterable[str]) -> dict[str, set[str]]:
    """For each name, the blocks outside at whose start it is live."""
    found: dict[str, set[str]] = {}
    for name in names:
        pending: list[str] = []
        for user in values.users.get(name, ()):
            if user.opcode == "phi":
                pending += [block for value, block in user.incoming() if value == name]
            else:
                pending.append(values.block_at[user])
        live = found[name] = set()
        while pending:
            block = pending.pop()
            if block not in live and block not in inside:
                live.add(block)
                pending += values.cfg.predecessors[block]
    return found
