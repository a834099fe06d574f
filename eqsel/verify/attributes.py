"""What attributes and metadata promise. Any that is not listed here makes a proof undecided."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache, reduce

from eqsel.ir import flags as F
from eqsel.ir.instructions import Attribute, Attributes, Call, Opaque, assumed_by
from eqsel.ir.terms import Term, apply, compare, constant, negation
from eqsel.ir.text.headers import parse_group
from eqsel.ir.text.module import Instruction, Module
from eqsel.ir.text.promises import class_mask, intervals, range_attribute
from eqsel.ir.text.structure import declared_groups
from eqsel.ir.types import Type, int_type
from eqsel.verify.programs import DEFINED, PROMISE, subject
from eqsel.verify.verdict import Undecided

# How a value is passed, which both functions must agree on.
PASSING = ("zeroext", "signext", "inreg", "noext")

# These hold for all code that has no loops, calls or memory, or only guide the compiler.
_HARMLESS = frozenset(
    """alwaysinline cold convergent hot inlinehint memory minsize mustprogress nobuiltin nocallback
    nocf_check noduplicate nofree noimplicitfloat noinline nomerge nonlazybind noprofile norecurse
    noredzone nosync nounwind null_pointer_is_valid optdebug optnone optsize safestack
    shadowcallstack ssp sspreq sspstrong uwtable vscale_range willreturn""".split()  # noqa: SIM905
)
HARMLESS_METADATA = (
    "DIAssignID",
    "annotation",
    "dbg",
    "nosanitize",
    "prof",
    "srcloc",
    "unpredictable",
)
_USUAL_FLOAT_SETTINGS = ("false", "ieee", "ieee,ieee")


def plain_assumption(instruction: Instruction) -> str | None:
    """The condition of an `llvm.assume` that says nothing else."""
    call = instruction.parsed
    return assumed_by(call) if isinstance(call, Call) and not call.bundles else None


def may_return_twice(module: Module, instruction: Instruction) -> bool:
    """True too of a call that was not recognized."""
    call = instruction.parsed
    if not isinstance(call, Call):
        return instruction.opcode in ("call", "invoke", "callbr") and isinstance(call, Opaque)
    defined = module.function(call.callee[1:])
    own = defined.attribute_group if defined else _declared_groups(module).get(call.callee, "")
    names = {each.name for group in (call.group, own) for each in group_of(module, group)}
    return "returns_twice" in names or call.intrinsic == "eh.sjlj.setjmp"


@lru_cache(maxsize=2)
def _declared_groups(module: Module) -> dict[str, str]:
    return declared_groups("".join(module.gaps))


def group_of(module: Module, name: str) -> Attributes:
    return parse_group(module.attribute_groups.get(name, ""))


def check_function_attributes(
    group: Attributes, has_floats: bool, also: Iterable[str] = ()
) -> None:
    """Refuse the attributes of a function or a call that could change what it computes."""
    for name, value in group:
        if name == "strictfp" or ("fp-math" in name and value not in _USUAL_FLOAT_SETTINGS):
            if has_floats:
                setting = name if name == "strictfp" else f'{name}="{value}"'
                raise Undecided(f"floating point under {setting} is not modelled")
        elif name[0] != '"' and name not in also and not _is_harmless(name):
            raise Undecided(f"the attribute {name} is not modelled")


def _is_harmless(name: str) -> bool:
    return name in _HARMLESS or name.startswith("sanitize_")


def metadata_attributes(
    attachments: dict[str, str], nodes: dict[str, str], call: bool
) -> list[Attribute]:
    """An instruction's metadata, written as the attributes that say the same."""
    attributes = []
    for kind, node in attachments.items():
        if call and kind == "range":
            attributes.append(range_attribute(nodes[node]))
        elif call and kind == "noundef":
            attributes.append(Attribute(kind))
        elif kind not in HARMLESS_METADATA:
            raise Undecided(f"the metadata !{kind} is not modelled")
    return attributes


def promised(value: Term, attributes: Iterable[Attribute], reached: Term) -> Term:
    """`value` under its attributes. A `DEFINED` result must be run even if nothing uses it."""
    defined = False
    for attribute in attributes:
        if attribute.name == "noundef":
            defined = True
        elif attribute.name not in PASSING:
            value = Term(PROMISE, value.type, (value,), detail=promise_test(attribute, value.type))
    return Term(DEFINED, value.type, (reached, value)) if defined else value


def promise_test(attribute: Attribute, type: Type) -> Term:
    name, arguments = attribute
    value = subject(type)
    if name == "nonnull":
        return compare("icmp", F.ICMP["ne"], value, constant(type, 0))
    if name == "nofpclass" and type.kind == "float":
        mask = class_mask(arguments)
        return negation(Term("is.fpclass", int_type(1, type.lanes), (value,), detail=mask))
    if name != "range" or not intervals(arguments):
        raise Undecided(f"the attribute {name} is not modelled")
    tests = []
    for low, high in intervals(arguments):
        offset = apply("sub", value, constant(type, low))
        tests.append(compare("icmp", F.ICMP["ult"], offset, constant(type, high - low)))
    return reduce(lambda a, b: apply("or", a, b), tests)
