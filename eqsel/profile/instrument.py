"""Feed each candidate condition of a module to a branch predictor inside the program."""

from __future__ import annotations

import re

from eqsel.errors import InputError
from eqsel.ir.module import Function, Instruction, Module
from eqsel.ir.types import signed
from eqsel.lower.cfg.body import Body
from eqsel.lower.cfg.sites import PairSite, SelectSite
from eqsel.lower.cfg.writing import located
from eqsel.profile import runtime
from eqsel.profile.identity import fingerprint, profile_name
from eqsel.profile.probes import Probe, find_probes, is_editable
from eqsel.profile.reader import check_seed

_DESTRUCTORS = re.compile(
    r"^(@llvm\.global_dtors = appending global )\[(\d+) x \{ i32, ptr, ptr \}\] "
    r"(?:\[(.*)\]|zeroinitializer)",
    re.M,
)
_LAST_TO_RUN = 101  # lower priorities are reserved for the C library
_BROKEN_PROMISES = re.compile(r'"[^"]*"|(\bmemory\([^)]*\)|\bspeculatable\b)')


def instrument_module(module: Module) -> int:
    """Edit `module` in place, and return how many conditions it now watches.

    Its text still has to go through `reader.normalize`.
    """
    text = module.text()
    if f"{runtime.WRITE}(" in text:
        raise InputError("this module is instrumented already", module.name)
    added = [_libc_declarations(text, module.name)]
    labels: list[str] = []
    groups: dict[str, str] = {}
    for index, function in enumerate(module.functions):
        if not is_editable(module, function):
            continue
        probes = {probe.place: probe for probe in find_probes(Body(module, function))}
        if not probes:
            continue
        name, hashed = profile_name(module, function), fingerprint(function)
        added.append(runtime.string(f"@__eqsel.function.{index}", name))
        watched = module.functions[index] = _watch(function, list(probes.values()), len(labels))
        _allow_counters(module, watched, groups)
        labels += [
            f"{{ i64 {signed(hashed, 64)}, i32 {signed(check_seed(name, hashed, place), 32)},"
            f" i32 {place.instruction}, i32 {place.part}, ptr @__eqsel.function.{index} }}"
            for place in probes
        ]
    module.gaps[-1] += "\n" + "".join(added) + runtime.runtime(labels)
    _write_at_exit(module)
    return len(labels)


def _libc_declarations(text: str, module_name: str) -> str:
    lines = []
    for name, declaration in runtime.LIBC.items():
        if re.search(rf"^(?:@{name} = |define (?:internal|private) [^@\n]*@{name}\()", text, re.M):
            cause = f"cannot instrument: the module's own `{name}` hides the C library's"
            raise InputError(cause, module_name)
        if not re.search(rf"^(?:declare|define) [^@\n]*@{name}\(", text, re.M):
            lines.append(f"{declaration}\n")
    return "".join(lines)


def _watch(function: Function, probes: list[Probe], first_number: int) -> Function:
    watched = function.copy()
    instructions = list(function.instructions())
    calls: dict[Instruction, list[Instruction]] = {}
    for number, probe in enumerate(probes, first_number):
        origin = instructions[probe.place.instruction]
        calls.setdefault(origin, []).extend(_observation(watched, probe, number, origin))
    for block in watched.blocks:
        block.instructions = [
            new for old in block.instructions for new in (*calls.get(old, ()), old)
        ]
    return watched


def _observation(
    function: Function, probe: Probe, number: int, origin: Instruction
) -> list[Instruction]:
    site, part = probe.site, probe.place.part
    lines: list[Instruction] = []

    def compute(text: str) -> str:
        lines.append(located(function.fresh_name(f"watched.{number}"), text, origin))
        return lines[-1].name

    condition, runs = site.condition, "true"
    if isinstance(site, SelectSite) and site.test and site.makes_test:
        predicate, type, left, right = site.test
        condition = compute(f"icmp {predicate} {type} {left}, {right}")
    elif isinstance(site, PairSite) and part == 1:
        condition = site.first
    elif isinstance(site, PairSite) and part == 2:
        condition = site.second
        runs = site.first if site.is_and else compute(f"xor i1 {site.first}, true")
    is_branch = "false" if part or isinstance(site, SelectSite) else "true"
    call = f"call void {runtime.OBSERVE}(i64 {number}, i1 {condition}, i1 {runs}, i1 {is_branch})"
    return [*lines, located("", call, origin)]


def _allow_counters(module: Module, function: Function, groups: dict[str, str]) -> None:
    """Take back a promise not to touch memory. The group is copied: others may share it."""
    old = function.attribute_group
    if old not in groups:
        text = module.attribute_groups.get(old, "")
        honest = _BROKEN_PROMISES.sub(lambda match: "" if match[1] else match[0], text)
        groups[old] = old
        if honest != text:
            groups[old] = f"#{max(int(name[1:]) for name in module.attribute_groups) + 1}"
            module.attribute_groups[groups[old]] = honest = honest.strip() or '"eqsel-instrumented"'
            module.gaps[-1] += f"attributes {groups[old]} = {{ {honest} }}\n"
    if old:
        before, _, after = function.header.rpartition(f" {old} ")
        function.header = f"{before} {groups[old]} {after}"


def _write_at_exit(module: Module) -> None:
    entry = f"{{ i32, ptr, ptr }} {{ i32 {_LAST_TO_RUN}, ptr {runtime.WRITE}, ptr null }}"

    def extended(match: re.Match[str]) -> str:
        entries = ", ".join(filter(None, (match[3], entry)))
        count = int(match[2]) + 1 if match[3] else 1
        return f"{match[1]}[{count} x {{ i32, ptr, ptr }}] [{entries}]"

    module.gaps[0], found = _DESTRUCTORS.subn(extended, module.gaps[0])
    if not found:
        start = "@llvm.global_dtors = appending global"
        module.gaps[-1] += f"{start} [1 x {{ i32, ptr, ptr }}] [{entry}]\n"
