"""Loops whose time shows one figure of the CPU that runs them.

Each is a function of a number of turns and a buffer. An empty `asm` after each step keeps the back
end from merging steps, and leaves the choice of instructions to it.
"""

from __future__ import annotations

from collections.abc import Callable

from eqsel.ir.text.constants import parse_constant, render_constant
from eqsel.ir.text.render import render_operation
from eqsel.ir.types import Type, parse_type
from eqsel.lab.calibrate.probes import ProbeBuilder

STEPS, CHAINS = 60, 10  # in a turn; and side by side, to find a throughput
_FLOAT_REGISTERS = {"x86_64": "x", "aarch64": "w", "riscv64": "f"}
_LOOP = """
define void @{name}(i64 %turns, ptr %data) #0 {{
entry:
{setup}
  br label %loop
loop:
  %turn = phi i64 [ 0, %entry ], [ %next, %latch ]
{body}
  br label %latch
latch:
  %next = add i64 %turn, 1
  %again = icmp ult i64 %next, %turns
  br i1 %again, label %loop, label %exit
exit:
  ret void
}}
"""
_BRANCH = """
  br i1 %c{n}, label %taken{n}, label %past{n}
taken{n}:
  call void asm sideeffect "nop", ""()
  br label %past{n}
past{n}:"""


def _hidden(name: str, type: Type, value: str, architecture: str) -> str:
    register = _FLOAT_REGISTERS[architecture] if type.lanes or type.kind == "float" else "r"
    return f'{name} = call {type} asm sideeffect "", "={register},0"({type} {value})'


def _chains(
    name: str,
    type: Type,
    start: str,
    step: Callable[[str], str],
    count: int,
    setup: list[str],
    architecture: str,
) -> str:
    """`step` gives the instruction that follows from a value."""
    body = []
    for chain in range(count):
        setup = [*setup, _hidden(f"%start{chain}", type, start, architecture)]
        last = f"%x{STEPS + chain}"
        body.append(f"%x{chain} = phi {type} [ %start{chain}, %entry ], [ {last}, %latch ]")
    for n in range(STEPS):
        body += [
            f"%s{n} = {step(f'%x{n}')}",
            _hidden(f"%x{n + count}", type, f"%s{n}", architecture),
        ]
    return _LOOP.format(name=name, setup="\n".join(setup), body="\n".join(body))


def operation_kernel(name: str, form: str, type: Type, count: int, architecture: str) -> str:
    """The operands keep a float ordinary and a quotient long, however many steps there are."""
    texts = ("1.375", "1.00000095367431640625") if type.kind == "float" else ("-77", "1")
    numbers = (parse_constant(type, f"splat ({type.scalar} {text})") for text in texts)
    start, other = (render_constant(number) for number in numbers if number)
    term = ProbeBuilder().build(form, (type,))

    def step(value: str) -> str:
        return render_operation(term, [value, "%y"][: len(term.args)])

    setup = [_hidden("%y", type, other, architecture)]
    return _chains(name, type, start, step, count, setup, architecture)


def move_kernel(name: str, architecture: str) -> str:
    word = parse_type("i64")
    setup = [_hidden("%y", word, "1", architecture), "%c = icmp ult i64 %y, %turns"]
    step = "select i1 %c, i64 {}, i64 %y, !unpredictable !{{}}".format
    return _chains(name, word, "7", step, 1, setup, architecture)


def load_kernel(name: str, architecture: str) -> str:
    """The buffer holds a ring of pointers."""
    return _chains(name, parse_type("ptr"), "%data", "load ptr, ptr {}".format, 1, [], architecture)


def branch_kernel(name: str, waits: bool) -> str:
    """A branch on each of `STEPS` bits of the turn's word, which is at hand or is loaded again."""
    lines = ["%at = getelementptr i64, ptr %data, i64 %turn", "%w = load i64, ptr %at"]
    for n in range(STEPS):
        lines += [f"%w{n} = load volatile i64, ptr %at"] * waits
        lines += [f"%b{n} = and i64 %w{n if waits else ''}, {1 << n}"]
        lines += [f"%c{n} = icmp ne i64 %b{n}, 0", _BRANCH.format(n=n)]
    return _LOOP.format(name=name, setup="", body="\n".join(lines))
