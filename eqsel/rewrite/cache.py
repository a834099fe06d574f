"""Explore each slice once, for all files and builds.

Only the candidates are kept, or that there are none. Each is still measured and proved where it is
used, so a wrong entry cannot become wrong code.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import fields
from functools import lru_cache
from hashlib import sha256
from itertools import chain
from typing import Any

from eqsel.ir.slices import Program
from eqsel.ir.terms import Input, Term, postorder
from eqsel.ir.types import parse_type
from eqsel.rewrite.explore import Exploration, explore
from eqsel.rewrite.tools import Tools
from eqsel.targets.model import CpuModel


def explore_once(explorations: Sequence[Exploration], tools: Tools) -> None:
    """The tools' store is for one set of rules and options."""
    if tools.explorer:
        tools.explorer(explorations)
        return
    if not (store := tools.store):
        explore(explorations, tools)
        return
    new: dict[Exploration, bytes] = {}
    for each in explorations:
        piece = each.slice
        shape = (
            _flatten([piece.roots, piece.staying, piece.facts]),
            piece.only_stored,
            piece.runs_to_its_end,
        )
        setting = _described(each.model), each.objective, each.budget.level, tools.big_endian
        if stored := store.get(key := json.dumps([shape, setting]).encode()):
            origins, *flat = json.loads(stored)
            programs = _programs(*flat)
            each.found = dict(zip(programs, origins, strict=False))
            each.favourites = programs[len(origins) :]
        else:
            new[each] = key
    explore(list(new), tools)
    for each, key in new.items():
        entry = [list(each.found.values()), *_flatten([*each.found, *each.favourites])]
        store.put(key, json.dumps(entry).encode())


@lru_cache(maxsize=8)
def _described(model: CpuModel) -> str:
    return sha256(repr([getattr(model, each.name) for each in fields(model)]).encode()).hexdigest()


def _flatten(programs: Sequence[Program]) -> tuple[list[Any], list[list[int]]]:
    """Each distinct term once, with its operands by number; and each program's roots."""
    number = {term: index for index, term in enumerate(postorder(chain(*programs)))}
    terms = [(t.op, t.type.text, [number[a] for a in t.args], t.flags, t.detail) for t in number]
    return terms, [[number[root] for root in program] for program in programs]


def _programs(flat: list[Any], programs: list[list[int]]) -> list[Program]:
    terms: list[Term] = []
    for op, type, args, flags, detail in flat:
        if isinstance(detail, list):
            detail = Input(*detail) if op == "input" else tuple(detail)
        terms.append(Term(op, parse_type(type), tuple(terms[a] for a in args), flags, detail))
    return [tuple(terms[root] for root in program) for program in programs]
