"""Take the min/max rules away, and see how much of their gain `discover` wins back on new code."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from random import Random
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from eqsel.batch.jobs import Limits
from eqsel.batch.runner import Runner, local_executor
from eqsel.batch.studies import Studies
from eqsel.files import write_output
from eqsel.ir import flags as F
from eqsel.ir.terms import Term, apply, compare, constant, postorder, variable
from eqsel.ir.text.module import Module
from eqsel.ir.text.reader import read_module
from eqsel.ir.text.render import render_function
from eqsel.ir.types import Type, int_type
from eqsel.lab.discover.discovery import Discovery
from eqsel.lab.replay import Replay
from eqsel.options import Options
from eqsel.rules.catalog import RuleSet, load_rules, parse_text
from eqsel.rules.verdicts import classify
from eqsel.targets.select import model_for

_TYPES = (int_type(16), int_type(32), int_type(32), int_type(64), int_type(32, 4))
_ORDERS = {"smin": "sl", "smax": "sg", "umin": "ul", "umax": "ug"}
_MOST_OPERATIONS = 12


class _RandomMinMax:
    """One function's choices. Few variables and one signedness make its parts interact."""

    def __init__(self, random: Random) -> None:
        self.random, self.type = random, random.choice(_TYPES)
        self.sign = random.choice("su")
        self.variables = [
            variable(name, self.type, True) for name in "abc"[: random.choice([2, 2, 3])]
        ]

    def number(self, type: Type) -> Term:
        return constant(type, self.random.randint(-100 if self.sign == "s" else 2, 120))

    def extreme(self, a: Term, b: Term) -> Term:
        """As an intrinsic, or as a comparison and a select in one of their spellings."""
        random, op = self.random, self.sign + self.random.choice(["min", "max"])
        if a is b or random.random() < 0.6:
            return apply(op, a, b)
        predicate = F.ICMP[_ORDERS[op] + random.choice("tte")]
        if random.random() < 0.5:
            return apply("select", compare("icmp", predicate, a, b), a, b)
        return apply("select", compare("icmp", F.swapped(predicate), a, b), b, a)

    def pair(self, depth: int) -> tuple[Term, Term]:
        first, dice = self.value(depth), self.random.random()
        second = self.number(self.type) if dice < 0.3 else self.value(depth)
        return (first, second) if first is not second else self.pair(depth)

    def magnitude(self, x: Term) -> Term:
        negated = apply("sub", constant(x.type, 0), x)
        negative = compare("icmp", F.ICMP["slt"], x, constant(x.type, 0))
        forms = [apply("abs", x), apply("select", negative, negated, x), apply("smax", x, negated)]
        return self.random.choice(forms)

    def under_one_operation(self) -> Term:
        """The extreme of two values that were extended, complemented, offset or shifted alike."""
        random, type, signed = self.random, self.type, self.sign == "s"
        a, b = self.variables[:2]
        kind = random.choice(["extend", "complement", "offset", "shift"])
        if kind == "extend":
            narrow = [variable(name, type.shaped(int_type(8)), True) for name in "pq"]
            a, b = (Term("sext" if signed else "zext", type, (x,)) for x in narrow)
        elif kind == "complement":
            a, b = (apply("xor", x, constant(type, -1)) for x in (a, b))
        else:
            op, flags = ("add", F.NSW if signed else F.NUW)
            if kind == "shift":
                op, flags = "ashr" if signed else "lshr", 0
            z = random.choice([variable("n", type, True), constant(type, random.randint(2, 12))])
            a, b = (apply(op, x, z, flags=flags) for x in (a, b))
        return self.extreme(a, b)

    def value(self, depth: int) -> Term:
        dice = self.random.random()
        if not depth or (depth < 2 and dice < 0.4):
            return self.random.choice(self.variables)
        if dice > 0.92 and self.sign == "s":
            return self.magnitude(self.value(depth - 1))
        if 0.84 < dice <= 0.92:
            return self.under_one_operation()
        return self.extreme(*self.pair(depth - 1))

    def function(self) -> Term:
        dice = self.random.random()
        if dice < 0.1:
            a, b = self.pair(0)
            op = self.random.choice(["add", "xor", "sub"])
            return apply(op, self.extreme(a, b), self.extreme(a, b))
        if dice < 0.2:
            predicate = self.random.choice(["eq", "ne", f"{self.sign}lt", f"{self.sign}gt"])
            limit = self.random.choice([self.number(self.type), *self.variables])
            return compare("icmp", F.ICMP[predicate], self.extreme(*self.pair(0)), limit)
        return self.value(self.random.choice([2, 2, 3]))


def min_max_terms(seed: int) -> Iterator[Term]:
    """An endless stream with no term twice."""
    random, seen = Random(seed), set()
    while True:
        term = _RandomMinMax(random).function()
        size = sum(bool(each.args) for each in postorder([term]))
        if 2 <= size <= _MOST_OPERATIONS and term not in seen:
            seen.add(term)
            yield term


GOAL = 0.8
_TOPIC = "min-max"


class Score(NamedTuple):
    rules: int
    seconds: float
    functions: int
    gains: tuple[int, int, int]  # with the shipped set, without it, and with the finds instead
    lost: int
    won_back: int

    @property
    def share(self) -> float:
        return self.won_back / self.lost if self.lost else 0

    def lines(self) -> list[str]:
        return [
            f"discover found {self.rules} rules in {self.seconds:.0f} s",
            f"instructions saved in {self.functions} other functions: "
            "{} with min-max, {} without, {} with the finds instead".format(*self.gains),
            f"won back {self.won_back} of {self.lost} lost instructions: {self.share:.0%}, "
            f"{'meets' if self.share >= GOAL else 'MISSES'} the goal of {GOAL:.0%}",
        ]


def module_of(terms: Sequence[Term], name: str, triple: str) -> Module:
    functions = (render_function(f"f{index}", term) for index, term in enumerate(terms))
    return read_module(f'target triple = "{triple}"\n' * bool(triple) + "".join(functions), name)


def score(test: Replay, discovery: Discovery, seconds: float) -> Score:
    """Function by function, so that a gain elsewhere cannot make up for a loss."""
    shipped, reduced = (load_rules(("default", "-search", *out)) for out in ([], [f"-{_TOPIC}"]))
    found = parse_text(discovery.text()).rules
    classify(found)
    refilled = RuleSet((*reduced.rules, *found), reduced.mechanisms)
    full, without, back = (
        [outcome.gain for outcome in test.run(test.tools(rules), test.functions).values()]
        for rules in (shipped, reduced, refilled)
    )
    losses = [(a - b, c - b) for a, b, c in zip(full, without, back, strict=True) if a > b]
    return Score(
        len(discovery.finds),
        seconds,
        len(test.functions),
        (sum(full), sum(without), sum(back)),
        sum(lost for lost, _ in losses),
        sum(min(pair) for pair in losses),
    )


def run_benchmark(
    cpu: str, seed: int, count: int, seconds: float, progress: Callable[[str], None]
) -> Score:
    options, triple = Options(cpu=cpu), model_for(cpu, "", {})[0].triple
    # One function in three is held out, so that both parts are equally hard.
    terms = list(islice(min_max_terms(seed), count + max(count // 2, 1)))
    held_out = terms[::3]
    training = module_of([term for term in terms if term not in held_out], "training", triple)
    started = time.monotonic()
    with (
        closing(Runner(local_executor(1), use_cache=False)) as runner,
        NamedTemporaryFile() as file,
    ):
        write_output(file.name, training.text())
        reduced = replace(options, rules=("default", f"-{_TOPIC}"))
        discovery = Discovery(Studies(runner, Limits(), progress), reduced, seconds)
        discovery.collect_slices([file.name])
        list(discovery.run())
    spent = time.monotonic() - started
    progress(discovery.summary())
    return score(Replay(module_of(held_out, "test", triple), options), discovery, spent)
