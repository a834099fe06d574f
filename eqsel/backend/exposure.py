"""What the running time of machine code can reveal: its jumps, divides, calls and addresses.

Two compilations of a function share no names, so a jump or an address is known by the data that
flows into it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from eqsel.backend.syntax.read import read_steps
from eqsel.backend.syntax.step import Step, split_instruction
from eqsel.ir.flow.cfg import reverse_postorder

CONDITIONAL_JUMP = re.compile(
    r"\t(j(?!mp|r\b|al|ump)\w|bc?\.|[ct]bn?z|(c?b|cb[bh])(eq|ne|[lg][te]|h[is]|l[os])[uz]?\s)"
)
DIVIDE = re.compile(r"\t(\S*div|[vf]?p?rem)")

_LINE = re.compile(r"^(?:([^\s:]+):|(\t[^.\s#/;].*))", re.M)
_ARGUMENTS = {
    "x86_64": ["di", "si", "d", "c", "r8", "r9", *(f"v{n}" for n in range(8))],
    "aarch64": [f"{bank}{n}" for bank in "xvp" for n in range(9)],
    "riscv64": [f"{bank}{n}" for bank in ("a", "fa") for n in range(8)]
    + [f"v{n}" for n in range(24)],
}
_RESULTS = {
    "x86_64": ("a", "d", "v0", "v1"),
    "aarch64": ("x0", "x1", "v0", "v1", "v2", "v3"),
    "riscv64": ("a0", "a1", "fa0", "fa1"),
}
_MEMORY_OPERAND = re.compile(r"\[.*|.*\((?:[%,].*|[ast]\d+|[sgt]p)\)(?:\{.*)?")
_WRITES_MEMORY = re.compile(r"(?!v?u?comis|v?p?test|cmp|bt[wlq]|i?div|i?mul|push|call|j)")
_NUMBER = re.compile(r"(?<![\w.])-?(?:0x[\da-f]+|[1-9]\d*|0)\b")
_MOVE = re.compile(r"v?f?(mov|mv)|li$|f?l[bhwd]u?$|f?s[bhwd]$|(ld|st)[upr]")
# A condition, its opposite and its mirror image are one test.
_TESTS = {
    "equal": re.compile(r"jn?e$|b\.?(eq|ne)|[ct]bn?z"),
    "signed": re.compile(r"j[lg]e?$|jn?s$|b\.?[lg][te]z?$|b\.(mi|pl)"),
    "unsigned": re.compile(r"j[ab]e?$|b[lg][te]u|b\.(h[is]|l[os])"),
}
_STACK, _POOL = "the stack", "the constant pool"
_TABLES = frozenset({_STACK, _POOL})


class Origin(NamedTuple):
    data: frozenset[str] = frozenset()  # arguments, memory and results of calls
    steps: frozenset[str] = frozenset()  # operations and constants since the last load

    def merge(self, other: Origin) -> Origin:
        if other.data <= self.data and other.steps <= self.steps:
            return self
        return Origin(self.data | other.data, self.steps | other.steps)


_NOTHING, _MEMORY = Origin(), Origin(frozenset(["memory"]))
_State = dict[object, Origin]  # by register or stack slot


@dataclass
class Exposure:
    jumps: list[Origin] = field(default_factory=list)
    addresses: list[frozenset[str]] = field(default_factory=list)  # those that depend on data
    callees: set[str] = field(default_factory=set)
    divides: int = 0


def gain_in_exposure(
    before: Exposure,
    after: Exposure,
    branches: int,
    respelled: int,
    jump_alike: Callable[[], bool] = bool,
) -> str:
    """What `after` has that `before` lacks, or "".

    The IR has this many conditional `branches`; `respelled` of them test what they did before, but
    compute it in a new way. `jump_alike` tries to prove that of every jump, which takes longer.
    """
    if after.divides > before.divides:
        return "a divide"
    if not after.callees <= before.callees:
        return "a call"
    old, new = Counter(before.jumps), Counter(after.jumps)
    lost, found = list((old - new).elements()), list((new - old).elements())
    # What a jump used to choose may now be computed from that jump's condition.
    decided = frozenset().union(*(jump.data for jump in lost))
    slack = decided if len(found) < len(lost) else frozenset()
    if _unmatched([jump.data for jump in found], [jump.data | slack for jump in lost]):
        return "a conditional jump"
    # A jump that the back end made must make an old jump's test, after no new operation.
    others = _unmatched(*([jump.data | jump.steps for jump in each] for each in (found, lost)))
    if len(after.jumps) > branches and others > respelled and not jump_alike():
        return "a jump on another condition"
    lookups = [sum(bool(each & _TABLES) for each in code.addresses) for code in (before, after)]
    known = {each | decided for each in before.addresses}
    if lookups[1] > lookups[0] or not all(
        any(each <= other for other in known) for each in {*after.addresses} - {*before.addresses}
    ):
        return "an address that depends on data"
    return ""


def _unmatched(parts: list[frozenset[str]], wholes: list[frozenset[str]]) -> int:
    """How many of `parts` find no superset of their own among `wholes`."""
    left = sorted(wholes, key=len)
    for part in sorted(parts, key=len, reverse=True):
        if (whole := next((each for each in left if part <= each), None)) is not None:
            left.remove(whole)
    return len(parts) - (len(wholes) - len(left))


def exposure_of(listing: str, architecture: str) -> Exposure:
    """`listing` is the assembly of one function, with its labels."""
    blocks, successors = machine_blocks(listing, architecture)
    entry: _State = {name: Origin(frozenset([name])) for name in _ARGUMENTS[architecture]}
    # Each jump through a table may reach every case, so they all pass through one more block.
    hub, tables = len(blocks), [each for each in successors if len(each) > 2]
    successors = [[hub] if len(each) > 2 else each for each in successors]
    successors.append(sorted({case for each in tables for case in each}))
    blocks.append([])
    states: list[_State] = [entry | {"sp": Origin(frozenset([_STACK]))}, *({} for _ in blocks)]
    parts = [Exposure() for _ in blocks]
    order = dict.fromkeys([*reverse_postorder(0, successors.__getitem__), *range(len(blocks))])
    pending = set(order)
    while pending:
        # In whole sweeps: going back at each change would take each block once for every other.
        for index in filter(pending.__contains__, order):
            pending.remove(index)
            state, parts[index] = dict(states[index]), Exposure()
            for step in blocks[index]:
                _run(step, state, parts[index], architecture)
            pending.update([each for each in successors[index] if _join(states[each], state)])
    return Exposure(
        [jump for part in parts for jump in part.jumps],
        [address for part in parts for address in part.addresses],
        {callee for part in parts for callee in part.callees},
        sum(bool(DIVIDE.match(step.text)) for block in blocks for step in block),
    )


def _join(state: _State, incoming: _State) -> bool:
    changed = False
    for place, origin in incoming.items():
        if (old := state.get(place)) is not origin:
            state[place] = origin if old is None else old.merge(origin)
            changed |= state[place] is not old
    return changed


def machine_blocks(listing: str, architecture: str) -> tuple[list[list[Step]], list[list[int]]]:
    lines = _LINE.findall(listing)
    steps = iter(read_steps([line for _, line in lines if line], architecture))
    blocks: list[list[Step]] = [[]]
    labels: dict[str, int] = {}
    for label, _ in lines:
        if label:
            labels[label] = len(blocks)
        else:
            blocks[-1].append(next(steps))
        if label or blocks[-1][-1].role in ("branch", "return"):
            blocks.append([])
    targets = {
        i: b[-1].text.split()[-1] for i, b in enumerate(blocks) if b and b[-1].role == "branch"
    }
    cases = [labels[name] for name in labels.keys() - targets.values() if "BB" in name]
    successors: list[list[int]] = []
    for index, block in enumerate(blocks):
        leaves = block and block[-1].role in ("branch", "return")
        goes_on = not leaves or CONDITIONAL_JUMP.match(block[-1].text)
        successors.append([index + 1] if goes_on and index + 1 < len(blocks) else [])
        if targets.get(index) in labels:
            successors[-1].append(labels[targets[index]])
        elif index in targets and not goes_on and (block[-1].reads or block[-1].address):
            successors[-1] += cases  # through a jump table
    return blocks, successors


def _merged(state: _State, places: Iterable[object]) -> Origin:
    origin = _NOTHING
    for place in places:
        other = state.get(place, _NOTHING)
        origin = other if origin is _NOTHING else origin.merge(other)
    return origin


class Flow(NamedTuple):
    """How data moves through one instruction."""

    reads: tuple[str, ...]
    writes: tuple[str, ...]
    own: Origin  # what it adds to the value
    address: tuple[str, ...] = ()
    offsets: tuple[int, ...] = ()  # one for each register that it loads or stores
    loads: bool = False
    stores: bool = False


@lru_cache(maxsize=1 << 15)
def flow_of(step: Step, architecture: str) -> Flow:
    mnemonic, operands = split_instruction(step.text)
    reads, address = step.reads, step.address
    writes = tuple(name for name in step.writes if name[-1] != "!" and name not in ("sp", "vtype"))
    if step.role == "branch":
        test = next((name for name, form in _TESTS.items() if form.match(mnemonic)), mnemonic)
        numbers = _NUMBER.findall(" ".join(operands[:-1]))
        return Flow(reads, (), Origin(steps=frozenset([test, *numbers])))
    memory = mnemonic[:3] != "lea" and next(filter(_MEMORY_OPERAND.fullmatch, operands), "")
    moves = bool(_MOVE.match(mnemonic))
    numbers = _NUMBER.findall(" ".join(each for each in operands if each != memory))
    pool = frozenset([_POOL] if "CPI" in step.text else [])
    own = Origin(pool, frozenset(numbers if moves else [mnemonic, *numbers]))
    if not memory:
        is_mask = mnemonic[:3] == "sbb" and operands[0] == operands[1]  # of the carry flag alone
        return Flow(reads[2:] if is_mask else reads, writes, own)
    stores = not writes
    if architecture == "x86_64":
        stores = memory == operands[-1] and bool(_WRITES_MEMORY.match(mnemonic))
    elif architecture == "riscv64":
        reads, address = (reads[:1], reads[1:]) if stores else ((), reads)
    offsets = [int(next(iter(_NUMBER.findall(memory)), "0"), 0)]
    if mnemonic in ("ldp", "stp"):
        offsets.append(offsets[0] + {"w": 4, "s": 4, "q": 16}.get(operands[0][0], 8))
    return Flow(reads, writes, own, address, tuple(offsets), not (stores and moves), stores)


def _run(step: Step, state: _State, exposure: Exposure, architecture: str) -> None:
    if step.role in ("call", "branch") and "BB" not in (target := step.text.split()[-1]):
        callee = "" if step.reads or step.address else target
        exposure.callees.add(callee)
        if step.role == "call":
            result = Origin(frozenset([f"the result of {callee}"]))
            state.update(dict.fromkeys(_RESULTS[architecture], result))
            return
    flow = flow_of(step, architecture)
    value = _merged(state, flow.reads)
    if not flow.offsets:
        value = value.merge(flow.own)
        if step.role == "branch" and CONDITIONAL_JUMP.match(step.text):
            exposure.jumps.append(value)
    else:
        value = value.merge(Origin(steps=flow.own.steps))
        place = _merged(state, flow.address).data | flow.own.data
        slots = [(flow.address, offset) for offset in flow.offsets]
        if place == {_STACK} and len(slots) > 1:
            for slot, name in zip(slots, flow.reads if flow.stores else flow.writes, strict=False):
                to, source = (slot, name) if flow.stores else (name, slot)
                state[to] = state.get(source, _MEMORY)
            return
        if place == {_STACK}:
            value = value.merge(state.get(slots[0], _MEMORY)) if flow.loads else value
            state.update(dict.fromkeys(slots if flow.stores else (), value))
        elif place != {_POOL}:
            exposure.addresses += [place] if (data := place - _TABLES) else []
            value = value.merge(Origin(data | _MEMORY.data, frozenset([f"at {flow.offsets[0]}"])))
    for name in flow.writes:
        state[name] = value
