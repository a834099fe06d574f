"""Take the min/max rules away, and see how much of their gain `discover` wins back on new code."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from eqsel.batch.jobs import Limits
from eqsel.batch.runner import Runner, local_executor
from eqsel.batch.studies import Studies
from eqsel.files import write_output
from eqsel.ir.terms import Term
from eqsel.ir.text.module import Module
from eqsel.ir.text.reader import read_module
from eqsel.ir.text.render import render_function
from eqsel.lab.discover.missing import Discovery
from eqsel.lab.discover.programs import min_max_terms
from eqsel.lab.rules.trial import Specimen
from eqsel.options import Options
from eqsel.rules.catalog import RuleSet, load_rules, parse_text
from eqsel.rules.verdicts import classify
from eqsel.targets.select import model_for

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


def score(test: Specimen, discovery: Discovery, seconds: float) -> Score:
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
        discovery.harvest([file.name])
        list(discovery.run())
    spent = time.monotonic() - started
    progress(discovery.summary())
    return score(Specimen(module_of(held_out, "test", triple), options), discovery, spent)
