"""The words in which a model names what it prices.

A form is an operator and one word for each operand: `add x small` is an addition of a small
constant, and `and x not` an `and` with a complement. `x` stands for any operand.
"""

from __future__ import annotations

from functools import lru_cache

from eqsel.ir import flags as F
from eqsel.ir.operators import OPERATORS
from eqsel.ir.terms import Term
from eqsel.ir.types import signed

Words = tuple[str, ...]  # those that describe one operand, most exact first; `x` is implied

# docs/cpus/models.md says what each word matches.
CONSTANT_WORDS = (
    *("0", "1", "-1", "pow2", "mask", "run", "tiny", "small"),
    *("bigrun", "big", "hugerun", "huge", "lanes", "c"),
)
COMPUTED_WORDS = (
    *("icmp", "sign", "zero", "nonzero", "below", "equal", "unequal", "fcmp", "icmps", "fcmps"),
    *("carry", "bit", "smear", "borrow", "borrows", "differs", "computed", "bitwise"),
    *("not", "neg", "inc", "offset", "masked", "scaled", "shl", "lshr", "ashr"),
    *("add", "sub", "mul", "and", "zext", "sext", "fneg", "select"),
)
COMPARISONS = ("icmp", "fcmp")
INTEGER_TESTS = ("icmp", "sign", "zero", "nonzero", "below", "equal", "unequal")
_NAN_SENSITIVE = ("minnum", "maxnum", "minimum", "maximum", "minimumnum", "maximumnum")

# Operators that are priced apart in special cases, and the suffixes of those cases.
VARIANTS = {
    "icmp": tuple(F.ICMP),
    "fcmp": tuple(F.FCMP),
    "sub": ("abs", "distance"),
    "select": ("whole", "minmax", "step"),
    "shufflevector": ("prefix", "splat", "blend", "permute"),
    **dict.fromkeys(("fshl", "fshr"), ("rotate",)),
    **dict.fromkeys(("ctlz", "cttz"), ("edge",)),
    **dict.fromkeys(_NAN_SENSITIVE, ("nnan",)),
}


def operator_word(term: Term) -> str:
    """The first word of the term's form, such as `icmp.slt` or `fshl.rotate`."""
    op = term.op
    if op not in VARIANTS:
        return op
    if op in COMPARISONS:
        return f"{op}.{F.PREDICATE_NAMES[op][term.detail]}"
    if op == "select":
        return _select_word(term)
    if op == "sub":
        return _sub_word(*term.args)
    if op == "shufflevector":
        return _shuffle_word(term)
    if op in _NAN_SENSITIVE:
        special = bool(term.flags & F.NNAN)
    else:
        special = term.args[0] is term.args[1] if op[0] == "f" else bool(term.flags)
    return f"{op}.{VARIANTS[op][0]}" if special else op


def _sub_word(left: Term, right: Term) -> str:
    if right.op == "ashr" and left.op == "xor" and {*left.args} == {right, right.args[0]}:
        return "sub.abs"
    extremes = left.op[1:] == "max" and right.op == f"{left.op[0]}min"
    return "sub.distance" if extremes and {*left.args} == {*right.args} else "sub"


def _select_word(term: Term) -> str:
    condition, yes, no = term.args
    if term.type.lanes != condition.type.lanes:
        return "select.whole"
    if condition.op in COMPARISONS and condition.args in ((yes, no), (no, yes)):
        ordering = condition.detail & (F.LESS | F.GREATER) in (F.LESS, F.GREATER)
        return "select.minmax" if ordering else "select"
    if yes.op == no.op == "const" and term.type.kind == "int":
        first, second = yes.splat, no.splat
        if first and second and abs(first - second) == 1:
            return "select.step"
    return "select"


def _shuffle_word(term: Term) -> str:
    width = term.args[0].type.lanes
    taken = [(position, lane) for position, lane in enumerate(term.detail) if lane >= 0]
    one_source = len({lane // width for _, lane in taken}) <= 1
    if all(lane % width == position for position, lane in taken):
        return "shufflevector.prefix" if one_source else "shufflevector.blend"
    if len({lane for _, lane in taken}) == 1:
        return "shufflevector.splat"
    return "shufflevector.permute" if one_source else "shufflevector"


@lru_cache(maxsize=1 << 15)
def operand_words(term: Term) -> Words:
    op = term.op
    if op == "const":
        return _constant_words(term)
    if op == "icmp":
        words = _BY_PREDICATE.get(term.detail, ("icmp",))
        if term.detail in _AGAINST_ZERO and term.args[1].splat == 0:
            return (_AGAINST_ZERO[term.detail], *words)
        return words
    general = _BY_OPERATOR.get(op, ())
    return _special_words(term) + general if op in _HAVE_SPECIAL_CASES else general


def _special_words(term: Term) -> Words:
    op, first, last = term.op, term.args[0], term.args[-1]
    if op in ("zext", "sext"):
        if first.op not in COMPARISONS:
            return () if first.type.bits == 1 else (op,)
        test = operand_words(first)
        if op == "sext" and "unequal" in test:
            return ("differs", "smear")
        words = ("borrow", "bit") if op == "zext" else ("borrows", "smear")
        return words if test[0] in ("below", "zero", "nonzero") else words[1:]
    if op == "sub":
        return ("neg",) if first.splat == 0 else ()
    if term.type.bits == 1 and (tests := [arg.op for arg in term.args if arg.op in COMPARISONS]):
        return (f"{tests[0]}s",)
    value = last.splat
    if value is None and OPERATORS[op].commutative:
        value = first.splat
    if value is None:
        return ()
    if op == "xor":
        return ("not",) if value == term.type.mask else ()
    if op == "add":
        return ("inc", "offset") if value == 1 else ("offset",)
    if op == "shl" and value <= 3:
        return ("scaled", "shl")
    return _WITH_CONSTANT.get(op, ())


_WITH_CONSTANT = {"and": ("masked",), "shl": ("shl",), "lshr": ("lshr",), "ashr": ("ashr",)}
_HAVE_SPECIAL_CASES = {"zext", "sext", "sub", "add", "or", "xor", "select", *_WITH_CONSTANT}
_AGAINST_ZERO = {F.ICMP["slt"]: "sign", F.ICMP["eq"]: "zero", F.ICMP["ne"]: "nonzero"}
_BY_PREDICATE = {
    F.ICMP[predicate]: (word, "icmp")
    for predicate, word in {"ult": "below", "ugt": "below", "eq": "equal", "ne": "unequal"}.items()
}
_BY_OPERATOR: dict[str, Words] = {
    **{name: ("computed",) for name, op in OPERATORS.items() if op.shape == "same"},
    **dict.fromkeys(("sitofp", "uitofp", "fptosi", "fptoui"), ("computed",)),
    **{name: (name, "computed") for name in ("add", "sub", "mul", "fneg")},
    **dict.fromkeys(("or", "xor"), ("bitwise", "computed")),
    "and": ("and", "computed"),
    **{name: ("carry",) for name in OPERATORS if name[4:] == ".overflow"},
    "fcmp": ("fcmp",),
    "select": ("select",),
    "freeze": (),
}


def _constant_words(term: Term) -> Words:
    type = term.type
    values = {lane for lane in term.detail if isinstance(lane, int)}
    if not values or type.fields:
        return ()
    if len(values) > 1:
        return ("lanes", "c")
    (value,) = values
    if value == 0:
        return ("0", "tiny", "small", "c")
    if type.kind == "float":
        return ("c",)
    if value == type.mask:
        return ("-1", "tiny", "small", "c")
    if value == 1:
        return ("1", "mask", "run", "tiny", "small", "c")
    shape = ("pow2",) if not value & value - 1 else ("mask",) if not value & value + 1 else ()
    is_run = _is_run(value) or _is_run(value ^ type.mask)
    number = signed(value, type.bits)
    if -2048 <= number < 2048:
        run, tiny = ("run",) if is_run else (), ("tiny",) if -16 <= number < 16 else ()
        return (*shape, *run, *tiny, "small", "c")
    size = "big" if -(1 << 31) <= number < 1 << 31 else "huge"
    return (*((f"{size}run",) if is_run else ()), *shape, size, "c")


def _is_run(value: int) -> bool:
    return not value + (value & -value) & value


def form_mistake(form: str) -> str:
    """Why `form` can never match an operation, or "" if it can."""
    from eqsel.errors import near_names

    head, *words = form.split(" ")
    arities = {name: operator.arity for name, operator in OPERATORS.items()}
    arities |= {f"{op}.{case}": arities[op] for op, cases in VARIANTS.items() for case in cases}
    arities |= {f"value.{name}": 2 for name in arities if name.startswith(("icmp.", "fcmp."))}
    arities |= {f"copy.{name}": 2 for name in OVERWRITING}
    arities["const"] = 1
    for name in (*COMPARISONS, *ALWAYS_FREE):
        del arities[name]
    if head in ALWAYS_FREE:
        return f"`{head}` is always free"
    if head not in arities:
        return f"unknown operator `{head}`; {near_names(head, arities)}"
    if len(words) != arities[head]:
        example = " ".join([head, *["x"] * arities[head]])
        return f"`{head}` takes {arities[head]} operand word(s), as in `{example}`"
    known = ["x", *CONSTANT_WORDS, *COMPUTED_WORDS]
    unknown = next((word for word in words if word not in known), None)
    return "" if unknown is None else f"unknown operand `{unknown}`; {near_names(unknown, known)}"


# The operators that have `copy.` forms.
OVERWRITING = (
    *("add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "icmp", "select"),
    *("smin", "smax", "umin", "umax", "uadd.sat", "usub.sat", "fadd", "fsub", "fmul", "fdiv"),
)
# These only rename registers.
ALWAYS_FREE = ("freeze", "extractvalue", "insertvalue")


def is_conversion(head: str) -> bool:
    """Whether the operator is priced by a pair of types."""
    return head == "bitcast" or (head in OPERATORS and OPERATORS[head].shape == "convert")
