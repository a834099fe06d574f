"""Rule files to rules."""

from __future__ import annotations

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from eqsel.errors import near_names
from eqsel.rules.code import CODE_OPERATORS, parse_conversion
from eqsel.rules.expressions import ARITY, Definition, expand, parse_node
from eqsel.rules.pattern import BOUNDS, HOLDS, PROPERTIES, Node, Rule, matched_nodes
from eqsel.rules.sexpr import Sexpr, read_sexprs
from eqsel.rules.spelling import meant_as_values, respelled

FORMAT_VERSION = 1
# The sources of forms that are not rules. `search` stands for all of these.
SEARCH_SOURCES = ("synthesis", "case-split", "guard-removal", "shuffles", "balancing", "later-uses")
_FOR_REGIONS = ("tail-duplication", "loop-merging", "loop-peeling", "rare-exits")
MECHANISMS = ("search", "phi-folding", *_FOR_REGIONS, *SEARCH_SOURCES)
_LARGEST_FAMILY = 1000
_STATEMENTS = ("rewrite", "birewrite", "infer", "define", "view", "table", "enable", "version")
_NAME = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)

Table = list[dict[str, Sexpr]]


@dataclass
class RuleFile:
    rules: list[Rule] = field(default_factory=list)
    conversions: list[Rule] = field(default_factory=list)
    mechanisms: set[str] = field(default_factory=set)
    definitions: dict[str, Definition] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    inherited: frozenset[str] = frozenset()  # the prelude's definitions


def parse_rules(text: str, file: str, set_name: str, prelude: RuleFile | None = None) -> RuleFile:
    """Parse one file, which may use the prelude's macros, views and tables."""
    prelude = prelude or RuleFile()
    parsed = RuleFile(definitions=dict(prelude.definitions), tables=dict(prelude.tables))
    parsed.inherited = frozenset(prelude.definitions)
    names: set[str] = set()
    for form in read_sexprs(text, file):
        if form.head not in _STATEMENTS:
            hint = near_names(form.head or form.word, _STATEMENTS)
            raise form.place.error(f"expected a statement such as (rewrite ...); {hint}")
        if len(form.items) < 2:
            raise form.place.error(f"'{form.head}' is incomplete")
        subject = form.items[1]
        if form.head in ("define", "view"):
            _define(form, parsed)
        elif not subject.word:
            raise subject.place.error(f"expected a name after '{form.head}'")
        elif form.head in ("version", "enable") and len(form.items) > 2:
            raise form.items[2].place.error(f"'{form.head}' takes one word")
        elif form.head == "version":
            if subject.word != str(FORMAT_VERSION):
                raise subject.place.error(f"this eqsel reads rule format {FORMAT_VERSION} only")
        elif form.head == "enable":
            if subject.word not in MECHANISMS:
                hint = near_names(subject.word, MECHANISMS)
                raise subject.place.error(f"unknown mechanism '{subject}'; {hint}")
            parsed.mechanisms.update(SEARCH_SOURCES if subject.word == "search" else [subject.word])
        elif form.head == "table":
            if len(form.items) < 4:
                raise form.place.error("expected (table NAME (COLUMN...) (CELL...)...)")
            parsed.tables[subject.word] = _table(form.items[2], form.items[3:])
        else:
            _check_name(subject)
            if subject.word in names:
                raise subject.place.error(f"there is already a rule named '{subject}'")
            names.add(subject.word)
            for rule in _family(form, parsed, set_name):
                (parsed.conversions if rule.converts else parsed.rules).append(rule)
    return parsed


def _check_name(form: Sexpr) -> None:
    if not _NAME.fullmatch(form.word):
        raise form.place.error("a name is a letter, then letters, digits, '-', '_' or '.'")


def _define(form: Sexpr, parsed: RuleFile) -> None:
    signature = form.items[1]
    if len(form.items) != 3 or not signature.items or not all(i.word for i in signature.items):
        raise form.place.error(f"expected ({form.head} (NAME PARAMETER...) BODY)")
    if signature.head in (*ARITY, *BOUNDS, *PROPERTIES, "width", "the", "like", "typed"):
        raise signature.place.error(f"'{signature.head}' is built in")
    _check_name(signature.items[0])
    parameters = tuple(item.word for item in signature.items[1:])
    if len(set(parameters)) < len(parameters):
        raise signature.place.error("two parameters have the same name")
    known = parsed.definitions.get(signature.head)
    if known and (known.is_view or form.head == "view"):
        raise signature.place.error(f"'{signature.head}' is already defined")
    body = respelled(expand(form.items[2], parsed.definitions))
    if form.head == "view":
        meaning = parse_node(body, parsed.definitions)
        used = {node.name for node in meaning.walk() if node.kind in ("variable", "named")}
        if meaning.kind != "operator" or used != set(parameters) or not used:
            raise form.place.error("a view must be an operation on exactly its parameters")
        if any(node.detail and any(node.detail.variables()) for node in meaning.walk()):
            raise form.place.error("a view cannot have predicate variables")
    parsed.definitions[signature.head] = Definition(parameters, body, form.head == "view")


def _table(columns: Sexpr, rows: Sequence[Sexpr]) -> Table:
    if columns.word:
        return [{columns.word: row} for row in rows]
    if not all(column.word for column in columns.items):
        raise columns.place.error("expected column names")
    for row in rows:
        if len(row.items) != len(columns.items):
            raise row.place.error(f"expected a row of {len(columns.items)} cells")
    names = [column.word for column in columns.items]
    return [dict(zip(names, row.items, strict=True)) for row in rows]


def _clauses(forms: Sequence[Sexpr], parsed: RuleFile) -> tuple[list[Sexpr], list[Table]]:
    """The guards, and the tables of the `:for` clauses."""
    clauses: list[tuple[Sexpr, list[Sexpr]]] = []
    for form in forms:
        if form.word in (":when", ":for"):
            clauses.append((form, []))
        elif clauses and not form.word.startswith(":"):
            clauses[-1][1].append(form)
        else:
            raise form.place.error("expected :when or :for")
    guards, tables = [], []
    for keyword, items in clauses:
        if keyword.word == ":when" and items:
            guards += items
        elif keyword.word == ":when":
            raise keyword.place.error("expected a guard after :when")
        elif len(items) == 2 and items[1].items:
            tables.append(_table(items[0], items[1].items))
        elif len(items) == 1 and items[0].word in parsed.tables:
            tables.append(parsed.tables[items[0].word])
        elif len(items) == 1 and items[0].word:
            hint = near_names(items[0].word, parsed.tables)
            raise items[0].place.error(f"unknown table '{items[0]}'; {hint}")
        else:
            raise keyword.place.error("expected a table's name, or NAME (VALUE...), after :for")
    return guards, tables


def _family(form: Sexpr, parsed: RuleFile, set_name: str) -> Iterator[Rule]:
    if len(form.items) < 4:
        raise form.place.error(f"expected ({form.head} NAME LEFT RIGHT)")
    guards, tables = _clauses(form.items[4:], parsed)
    if math.prod(map(len, tables)) > _LARGEST_FAMILY:
        raise form.place.error(f"a family may have at most {_LARGEST_FAMILY} members")
    for rows in itertools.product(*tables):
        bindings = {name: cell for row in rows for name, cell in row.items()}
        left, right, *conditions = (
            expand(part.substitute(bindings) if bindings else part, parsed.definitions)
            for part in (*form.items[2:4], *guards)
        )
        variant = " ".join(str(next(iter(row.values()), "")) for row in rows)
        yield _rule(form, parsed, set_name, variant, left, right, conditions)
        if form.head == "birewrite":
            variant = f"{variant} reversed".strip()
            yield _rule(form, parsed, set_name, variant, right, left, conditions)


def _part_of(left: Node, copy: Node) -> Node:
    for node in matched_nodes(left):
        if node is not left and not node.is_constant and node.outline == copy.outline:
            return node
    raise copy.place.error("expected a variable or an inner operation of the left side")


def _rule(
    form: Sexpr,
    parsed: RuleFile,
    set_name: str,
    variant: str,
    left: Sexpr,
    right: Sexpr,
    guards: list[Sexpr],
) -> Rule:
    """A rule in InstCombine's upper case is read again, with variables."""
    parts = [respelled(part) for part in (left, right, *guards)]
    rule = _parse_rule(form, parsed, set_name, variant, *parts)
    if not rule.infers and (names := meant_as_values(rule.left)):
        words = {name: Sexpr(form.place, variable) for name, variable in names.items()}
        rule = _parse_rule(form, parsed, set_name, variant, *(p.substitute(words) for p in parts))
        rule.as_values = tuple(names)
    return rule


def _parse_rule(
    form: Sexpr,
    parsed: RuleFile,
    set_name: str,
    variant: str,
    left: Sexpr,
    right: Sexpr,
    *guards: Sexpr,
) -> Rule:
    text = f"{left} {right}" + (f" :when {' '.join(map(str, guards))}" if guards else "")
    infers = ""
    if form.head == "infer" and right.word == "true" and left.head not in BOUNDS:
        infers = HOLDS
    elif form.head == "infer":
        if left.head not in BOUNDS or len(left.items) != 2:
            raise left.place.error(f"expected (BOUND PATTERN), where BOUND is {', '.join(BOUNDS)}")
        infers, left = left.head, left.items[1]
    converts = not infers and left.head in CODE_OPERATORS and left.head not in parsed.definitions
    if converts:
        pattern, result, *tests = parse_conversion(left, right, guards)
    else:
        pattern, result, *tests = (
            parse_node(f, parsed.definitions) for f in (left, right, *guards)
        )
    pattern.is_constant = False
    for guard in (test for test in tests if test.kind == "property" and test.name == "one-use"):
        guard.args = (_part_of(pattern, guard.args[0]),)
    rule = Rule(
        form.items[1].word,
        variant,
        set_name,
        form.place,
        text,
        pattern,
        result,
        tuple(tests),
        infers,
        converts=converts,
    )
    # The digest stands for the rule's meaning, which includes that of its views.
    views = [
        str(view.body) if name in parsed.inherited else f"{name} {view.text}"
        for name, view in parsed.definitions.items()
        if view.is_view and any(node.kind == "view" for node in rule.nodes())
    ]
    rule.digest = hashlib.sha256(
        " ".join([text, *views, *[HOLDS] * (infers == HOLDS)]).encode()
    ).hexdigest()[:16]
    return rule
