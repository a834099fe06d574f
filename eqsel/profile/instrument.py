"""Make a module record a profile."""

from __future__ import annotations

from collections import Counter

from eqsel.errors import InputError
from eqsel.ir.flow.values import Values
from eqsel.ir.text import symbols
from eqsel.ir.text.locations import source_chain
from eqsel.ir.text.module import Function, Module
from eqsel.profile.cache import cache, chased_loads
from eqsel.profile.identity import fingerprint, profile_name
from eqsel.profile.lines import CONDITION_KINDS, subject
from eqsel.profile.outlines import format_outline, outline
from eqsel.profile.predictor import MOVED_WORD, OUTCOME_WORDS, SITE_WORDS, predictor
from eqsel.profile.probes import find_probes
from eqsel.profile.runtime import START, STOP, WRITE, Record, libc, runtime
from eqsel.profile.shapes import Shapes
from eqsel.profile.watching import Watched, callees, watch

_OUTERMOST = 101  # first to start and last to end; lower priorities are the C library's
# A program may depend on every one of its functions having these, or ones that start so.
_PROTECTIONS = (
    "branch-protection-",
    "branch-target-enforcement",
    "guarded-control-stack",
    "hw-shadow-stack",
    "ptrauth-",
    "sign-return-address",
)
_PLAIN_PROTECTIONS = ("fn_ret_thunk_extern", "shadowcallstack", "speculative_load_hardening")


def instrument_module(module: Module) -> int:
    """Edit `module` in place, and return how many conditions it now watches.

    Its text still has to go through `reader.normalize`.
    """
    if module.function(WRITE[1:]):
        raise InputError("this module is instrumented already", module.name)
    records: list[Record] = []
    watched: list[Function] = []
    # Where it is known to work, the callee saves the registers, which keeps each call short.
    convention = "preserve_mostcc" * module.triple.startswith(("x86_64", "aarch64", "arm64"))
    for index, function in enumerate(module.functions):
        if _can_watch(module, function):
            watched.append(_watched(module, function, records, convention))
            module.functions[index] = watched[-1]
    if not watched:
        return 0
    attributes = runtime_attributes(module)
    own = symbols.variables(module) | {function.name for function in module.functions}
    module.gaps[-1] += _libc_declarations(module, own)
    # This part runs once, so it is not worth the back end's time.
    module.gaps[-1] += runtime(records, f"{attributes} noinline optnone", module.triple, own)
    module.gaps[-1] += predictor(convention, attributes) + cache(convention, attributes)
    module.gaps[-1] += callees(records[0].check, convention, attributes)
    symbols.drop_attributes(module, watched, ("memory", "speculatable"))
    symbols.add_callback(module, "@llvm.global_ctors", _OUTERMOST, START)
    symbols.add_callback(module, "@llvm.global_dtors", _OUTERMOST, STOP)
    return sum(record.kind in CONDITION_KINDS for record in records)


def _can_watch(module: Module, function: Function) -> bool:
    """A call in a funclet would need its token."""
    return "naked" not in module.attributes(function) and not any(
        each.opcode in ("catchpad", "cleanuppad") for each in function.instructions()
    )


def _watched(
    module: Module, function: Function, records: list[Record], convention: str
) -> Function:
    """Add the function's lines to `records`, and give its instrumented copy."""
    name, hashed = profile_name(module, function), fingerprint(function)
    entries = records[-1].counters.stop if records else 0
    start, values, probes = len(records), Values(module, function), list(find_probes(function))
    shapes = Shapes(values)
    about = subject(name, hashed, work=shapes.work_from(function.blocks[0].name))
    records.append(Record("function", about, range(entries, entries + 1)))
    sites = []
    for probe in probes:
        word = records[-1].counters.stop
        first = word + SITE_WORDS
        facts = {} if probe.place.part else {"shape": shapes.of(probe.origin)}
        source = source_chain(module, probe.origin)
        about = subject(name, hashed, place=probe.place, source=source, **facts)
        if not probe.test:
            moved = range(word + MOVED_WORD, first)
            records.append(Record("moved", subject(name, hashed, place=probe.place[:1]), moved))
        records.append(
            Record(probe.kind, about, range(first, first + probe.outcomes * OUTCOME_WORDS))
        )
        sites.append(Watched(probe, word))
    loads = {}
    for index in chased_loads(values):
        word = loads[index] = records[-1].counters.stop
        records.append(Record("load", subject(name, hashed, place=[index]), range(word, word + 2)))
    if probes:  # It comes first, while the function's counters still show whether it ran.
        about = subject(name, hashed, marks=format_outline(outline(values, probes, list(loads))))
        records.insert(start, Record("outline", about, range(entries, records[-1].counters.stop)))
    return watch(function, entries, sites, loads, convention)


def _libc_declarations(module: Module, own: set[str]) -> str:
    needed = libc(module.triple, own)
    exported = {function.name for function in module.functions if not symbols.is_local(function)}
    if hidden := sorted((own - exported) & needed.keys()):
        cause = f"cannot instrument: the module's own `{hidden[0]}` hides the C library's"
        raise InputError(cause, module.name)
    known = symbols.declarations(module) | own
    return "".join(f"{line}\n" for name, line in needed.items() if name not in known)


def runtime_attributes(module: Module) -> str:
    """Each protection that any function has, as most have it."""
    # On RISC-V the features carry the ABI, and the shadow stack's instructions.
    keys = (*_PROTECTIONS, "target-features") if "riscv" in module.triple else _PROTECTIONS
    seen = Counter(pair for each in module.functions for pair in module.attributes(each).items())
    usual = dict(pair for pair, _ in reversed(seen.most_common()))
    words = [f'"{key}"="{value}"' for key, value in usual.items() if key.startswith(keys)]
    return " ".join(["nounwind", *words, *(key for key in _PLAIN_PROTECTIONS if key in usual)])
