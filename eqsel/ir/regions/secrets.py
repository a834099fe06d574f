"""Signs that code was written to have no branch, as code that handles secrets is."""

from __future__ import annotations

import re

from eqsel.ir.flow.values import Values
from eqsel.ir.regions.picks import PickGroup, pick_of
from eqsel.ir.text.module import Function, Instruction, Module
from eqsel.ir.text.scan import line_count

_BITS = {"0", "1", "-1"}
# Inline assembly with no operand and no access to memory, such as `.p2align`, hides nothing.
_BARRIER = re.compile(
    r'\basm (?:[a-z]+ )*"[^"]*", "(?:[^~"]|[^"]*~\{memory\})'
    r"|@llvm\.mem(?:cpy|move)\.\S*\(.*, i1 true\)"
    r"|\b(?:call|invoke) .*@\S*(?:black_box|value_barrier)"
)
_VOLATILE_LOAD = re.compile(r"load (?:atomic )?volatile ")
_RESULT_OF_A_CALL = re.compile(r'= (?:\w+ )?(?:call|invoke) [^@\n]*@([-\w.$]+|"[^"]*")\(')
_LONGEST_WRAPPER = 24  # lines


def _is_mask(instruction: Instruction) -> bool:
    """A condition or a sign, spread into an integer."""
    pick = pick_of(instruction.operation)
    return bool(pick and instruction.opcode != "call" and {pick.yes, pick.no} <= _BITS)


def masks_in(function: Function) -> set[str]:
    return {each.name for each in function.instructions() if _is_mask(each)}


def decides_a_mask(values: Values, group: PickGroup) -> bool:
    """Whether a branch on the group's test would reveal a mask, in the group or beside it."""
    picks = [values.instructions[name] for name in group.names if name in values.instructions]
    tests = (pick_of(each.operation) for each in picks)
    conditions = {pick.tested[0][1] for pick in tests if pick and pick.predicate is None}
    beside = (user for name in conditions for user in values.users.get(name, ()))
    return any(map(_is_mask, (*picks, *beside)))


def has_value_barrier(module: Module, function: Function) -> bool:
    """Whether it hides a value from the optimizer, itself or through a wrapper that it calls."""
    callees = set(_RESULT_OF_A_CALL.findall(function.text()))
    called = (each for each in module.functions if callees and each.name in callees)
    wrappers = (each for each in called if line_count(each) <= _LONGEST_WRAPPER)
    return any(_hides_a_value(module, each) for each in (function, *wrappers))


def _hides_a_value(module: Module, function: Function) -> bool:
    if _BARRIER.search(text := function.text()):
        return True
    if not _VOLATILE_LOAD.search(text):
        return False
    values = Values(module, function)

    def only_decides_a_branch(name: str) -> bool:
        """As a flag that is polled does. Nothing is hidden, since the code jumps on it."""
        tests = values.users.get(name, ())
        users = (user for test in tests for user in values.users.get(test.name, ()))
        return all(t.opcode == "icmp" for t in tests) and all(u.opcode == "br" for u in users)

    loads = (name for name, each in values.instructions.items() if _VOLATILE_LOAD.match(each.text))
    return not all(map(only_decides_a_branch, loads))
