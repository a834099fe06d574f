"""Typed expression DAGs. Terms are hash-consed, so `is` compares them and sharing is explicit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary
from zlib import crc32

from eqsel.ir.types import I1, Type, int_type

# A lane of a constant: its unsigned bit pattern, or one of the two non-values.
ConstantLane = int | Literal["undef", "poison"]


class Input(NamedTuple):
    """A value that a term reads but does not compute."""

    name: str  # as an operand is written, such as `%x` or `@table`
    noundef: bool = False  # neither undef nor poison


class Term:
    """An operator applied to terms. `detail` is the part that is neither flag nor operand:

    | `op`                      | `detail`                                    |
    |---------------------------|---------------------------------------------|
    | input                     | an `Input`                                  |
    | const                     | a `ConstantLane` for each lane              |
    | icmp, fcmp                | the predicate                               |
    | is.fpclass                | the class mask                              |
    | shufflevector             | the lanes to take, with -1 for poison       |
    | extractvalue, insertvalue | the indices                                 |
    | freeze                    | a name, since no two freezes are the same   |
    """

    __slots__ = ("__weakref__", "args", "detail", "flags", "op", "rank", "type")
    op: str
    type: Type
    args: tuple[Term, ...]
    flags: int
    detail: Any
    rank: int  # arbitrary, but the same in every run, so that it can break ties

    def __new__(
        cls, op: str, type: Type, args: tuple[Term, ...] = (), flags: int = 0, detail: Any = None
    ) -> Term:
        key = (op, type, args, flags, detail)
        term = _recent.get(key)
        if term is None and _older:
            term = _older.get(key)
        if term is None:
            if len(_recent) >= _MOST_RECENT:
                _older.update(_recent)
                _recent.clear()
            term = _recent[key] = object.__new__(cls)
            term.op, term.type, term.args, term.flags, term.detail = key
            label = _label(op, type, flags, detail)
            term.rank = hash((label, *[arg.rank for arg in args])) if args else label
        return term

    def __reduce__(self) -> tuple[Any, ...]:
        return Term, (self.op, self.type, self.args, self.flags, self.detail)

    def __repr__(self) -> str:
        """For debugging; `ir.text.render.show` writes a term for people."""
        operands = "".join(f" {arg.op}" for arg in self.args)
        return (
            f"<{self.type} {self.op}{operands}{'' if self.detail is None else f' {self.detail}'}>"
        )

    def with_args(self, args: Iterable[Term]) -> Term:
        return Term(self.op, self.type, tuple(args), self.flags, self.detail)

    def with_flags(self, flags: int) -> Term:
        return Term(self.op, self.type, self.args, flags, self.detail)

    @property
    def splat(self) -> int | None:
        """The bit pattern of a constant whose lanes are all the same defined value."""
        if self.op != "const" or self.type.fields:
            return None
        first = self.detail[0]
        uniform = isinstance(first, int) and self.detail.count(first) == len(self.detail)
        return first if uniform else None


@lru_cache(maxsize=1 << 14)
def _label(op: str, type: Type, flags: int, detail: Any) -> int:
    # A very wide lane cannot be written in decimal.
    text = [hex(x) if isinstance(x, int) else x for x in detail] if op == "const" else detail
    return crc32(f"{op} {type} {flags} {text}".encode(errors="replace"))


# Weak references cost more than all else in making a term, so only long runs pay for them.
_MOST_RECENT = 100_000
_recent: dict[tuple[Any, ...], Term] = {}
_older: WeakValueDictionary[tuple[Any, ...], Term] = WeakValueDictionary()


def variable(name: str, type: Type, noundef: bool = False) -> Term:
    return Term("input", type, detail=Input(name, noundef))


def constant(type: Type, value: ConstantLane) -> Term:
    """The constant with `value` in every lane."""
    if type.fields:
        return Term("const", type, detail=(value,) * len(type.lane_types))
    lane = value & type.mask if isinstance(value, int) else value
    return Term("const", type, detail=(lane,) * (type.lanes or 1))


def constant_lanes(type: Type, lanes: Sequence[ConstantLane]) -> Term:
    return Term("const", type, detail=tuple(lanes))


def apply(op: str, *args: Term, flags: int = 0) -> Term:
    """An operator whose result has the type of its last operand."""
    return Term(op, args[-1].type, args, flags)


def compare(op: str, predicate: int, left: Term, right: Term, flags: int = 0) -> Term:
    return Term(op, int_type(1, left.type.lanes), (left, right), flags, predicate)


def negation(condition: Term) -> Term:
    return apply("xor", condition, constant(condition.type, -1))


def postorder(roots: Iterable[Term]) -> list[Term]:
    """Each distinct subterm once, operands before their users."""
    done: dict[Term, None] = {}
    stack = list(roots)[::-1]
    while stack:
        term = stack[-1]
        for arg in term.args:
            if arg not in done:
                if arg.args:
                    stack.append(arg)
                    break
                done[arg] = None
        else:
            done[stack.pop()] = None
    return list(done)


def reachable(root: Term, follow: Callable[[Term], Iterable[Term]]) -> list[Term]:
    """`root` and all that `follow` leads to, each once however often it is shared."""
    found, seen = [root], {root}
    for term in found:
        for each in follow(term):
            if each not in seen:
                seen.add(each)
                found.append(each)
    return found


def arms_of(root: Term) -> list[Term]:
    """`root`, and each value that its selects can pick."""
    return reachable(root, lambda term: term.args[1:] if term.op == "select" else ())


def inputs_of(roots: Iterable[Term]) -> list[Term]:
    return [term for term in postorder(roots) if term.op == "input"]


def transform(roots: Sequence[Term], step: Callable[[Term], Term]) -> list[Term]:
    """Rebuild bottom-up, passing each term to `step` once its operands are rebuilt."""
    new: dict[Term, Term] = {}
    for term in postorder(roots):
        args = tuple([new[arg] for arg in term.args])
        new[term] = step(term if args == term.args else term.with_args(args))
    return [new[root] for root in roots]


def substitute(roots: Sequence[Term], replacements: Mapping[Term, Term]) -> list[Term]:
    """Replace whole subterms, all at once."""
    new = dict(replacements)
    for term in postorder(roots):
        if term not in new:
            args = tuple([new[arg] for arg in term.args])
            new[term] = term if args == term.args else term.with_args(args)
    return [new[root] for root in roots]


TRUE, FALSE = constant(I1, 1), constant(I1, 0)
