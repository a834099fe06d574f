"""Profiles made to order, so that tests need not build and run a program for each."""

from typing import NamedTuple

from eqsel.ir.flow.values import Values
from eqsel.ir.text.reader import read_module
from eqsel.profile.cache import chased_loads
from eqsel.profile.counts import Outcomes
from eqsel.profile.identity import fingerprint, profile_name
from eqsel.profile.lines import HEADER, format_line, subject
from eqsel.profile.outlines import format_outline, outline
from eqsel.profile.probes import find_probes
from eqsel.profile.reader import parse_profile

CHOOSE = """\
define i32 @choose(i32 %x, i32 %y) #0 {
  %c = icmp ult i32 %x, 7
  %r = select i1 %c, i32 %y, i32 5
  ret i32 %r
}
attributes #0 = { nounwind memory(none) }
"""
ORDER = """\
define i32 @order(i32 %x, i32 %y) {
  %low = call i32 @llvm.umin.i32(i32 %x, i32 %y)
  %high = call i32 @llvm.umax.i32(i32 %x, i32 %y)
  %above = icmp ugt i32 %x, %y
  %picked = select i1 %above, i32 %low, i32 7
  %sum = add i32 %picked, %high
  ret i32 %sum
}
"""
# As the first release wrote it, for `order(i, 899)` with i from 0 to 999.
RELEASED = b"""\
eqsel-profile 1
site b61a72c53c8380ee 0.0 1000 100 3 943c9a78 order
"""


class Counts(NamedTuple):
    runs: int
    true: int
    mispredicted: int


def counts_of(data, text=CHOOSE):
    module = read_module(text)
    return parse_profile(data).counts_of(module, module.functions[0])


def places_of(module):
    return sorted(probe.place for probe in find_probes(module.functions[0]))


def profile_text(module, places, entries=1):
    """A profile of the module's first function. `places` holds `Counts` or `Outcomes`."""
    function = module.functions[0]
    name, hashed = profile_name(module, function), fingerprint(function)
    kinds = {probe.place: probe.kind for probe in find_probes(function)}
    lines = [f"{HEADER}\n", format_line("function", [entries], subject(name, hashed))]
    for place, seen in places.items():
        if isinstance(seen, Counts):
            true, false, missed = seen.true, seen.runs - seen.true, seen.mispredicted
            when_true = min(true, max(missed // 2, missed - false))
            seen = Outcomes((true, false), (when_true, missed - when_true))
        outcomes = zip(seen.counts, seen.mispredicts, strict=True)
        numbers = [n for count, wrong in outcomes for n in (count, count - wrong, wrong)]
        about = subject(name, hashed, place=place, source=[])
        lines.append(format_line(kinds[place], numbers, about))
    return "".join(lines)


def outline_line(module):
    """What lets the first function's counts outlive an edit."""
    function = module.functions[0]
    values = Values(module, function)
    marks = format_outline(outline(values, list(find_probes(function)), list(chased_loads(values))))
    about = subject(profile_name(module, function), fingerprint(function), marks=marks)
    return format_line("outline", [], about)


def random_profile(module, random):
    """Each condition is biased or not, and is well or badly predicted."""
    places = {}
    for probe in find_probes(module.functions[0]):
        counts = tuple(random.choice((0, 30, 5000, 5000, 5000)) for _ in range(probe.outcomes))
        rate = random.choice((0, 0.4, 0.4))
        places[probe.place] = Outcomes(counts, tuple(int(rate * count) for count in counts))
    return profile_text(module, places)
