"""A simulated cache, for the loads of a loop that may have to wait for one another.

A predicted branch starts the next such load early and a select does not, so the choice between
them depends on whether it misses. A line beside one that is present counts as prefetched.
"""

from __future__ import annotations

from collections.abc import Iterator

from eqsel.ir.flow.loops import Loop
from eqsel.ir.flow.values import Values
from eqsel.ir.instructions import Load
from eqsel.ir.regions.forms import POINTER
from eqsel.profile.predictor import racy_load

LOOK_UP, _TAGS = "@__eqsel.look.up", "@__eqsel.2.tags"
_LINE_BITS, _LINES = 6, 8192


def chased_loads(values: Values) -> Iterator[int]:
    """The places of loads whose address depends on a choice or a load of an earlier turn, or on
    another load where a branch guards a store."""
    chased = {name for loop in values.loops.loops for name in _chased_in(values, loop)}
    for index, each in enumerate(values.function.instructions() if chased else ()):
        if each.name in chased and isinstance(load := each.parsed, Load):
            yield from [index] * (load.address[0] is POINTER)


def _chased_in(values: Values, loop: Loop) -> set[str]:
    own = [b for b in loop.blocks if values.loops.loop_of(b) is loop]
    body = {each.name: each for b in own for each in values.blocks[b].instructions if each.name}
    carried = [each for each in values.blocks[loop.header].instructions if each.opcode == "phi"]

    def downstream(names: list[str]) -> set[str]:
        found = set(names)
        for name in names:
            new = {user.name for user in values.users.get(name, ()) if user.name in body} - found
            found |= new
            names += new
        return found

    choices = [name for name, each in body.items() if each.opcode in ("load", "select", "phi")]
    decided = downstream([name for name in choices if body[name] not in carried])
    starts = [each.name for each in carried if each.name in decided]
    arms = (b for b in own if not all(values.dominators.dominates(b, end) for end in loop.latches))
    if any(each.opcode == "store" for b in arms for each in values.blocks[b].instructions):
        # Once that store's address is selected, such a load may wait for it.
        loads = (name for name, each in body.items() if each.opcode == "load")
        starts += (
            user.name for name in loads for user in values.users.get(name, ()) if user.name in body
        )
    return downstream(starts)


def cache(convention: str, attributes: str) -> str:
    """`LOOK_UP` takes a load's two counters, of runs and of misses, and its address."""

    def holds(name: str, step: int) -> str:
        return f"""{name}.line = add i64 %line, {step}
  {name}.index = and i64 {name}.line, {_LINES - 1}
  {name}.place = getelementptr i64, ptr {_TAGS}, i64 {name}.index
  {racy_load(f"{name}.tag", f"{name}.place")}
  {name} = icmp eq i64 {name}.tag, {name}.line"""

    return f"""
{_TAGS} = common hidden global [{_LINES} x i64] zeroinitializer, align 8
define internal {convention} void {LOOK_UP}(ptr %runs, ptr %address) {attributes} {{
entry:
  {racy_load("%ran", "%runs")}
  %ran.next = add i64 %ran, 1
  store volatile i64 %ran.next, ptr %runs
  %number = ptrtoint ptr %address to i64
  %line = lshr i64 %number, {_LINE_BITS}
  {holds("%own", 0)}
  br i1 %own, label %done, label %absent
absent:
  store volatile i64 %line, ptr %own.place
  {holds("%below", -1)}
  {holds("%above", 1)}
  %prefetched = or i1 %below, %above
  %step = select i1 %prefetched, i64 0, i64 1
  %misses = getelementptr i64, ptr %runs, i64 1
  {racy_load("%old", "%misses")}
  %new = add i64 %old, %step
  store volatile i64 %new, ptr %misses
  br label %done
done:
  ret void
}}
"""
