"""Dominators and loops."""

import pytest
from random_cfg import random_module

from eqsel.ir.flow.cfg import Cfg
from eqsel.ir.flow.values import Values
from eqsel.ir.text.reader import read_module


@pytest.mark.parametrize("seed", range(40))
def test_dominators_match_their_definition(seed):
    module = random_module(seed)
    flow = Values(module, function := module.functions[0])
    for removed in flow.cfg.order[1:]:
        cut = Cfg(function)
        cut.connect(removed, ())
        for block in flow.cfg.order:
            expected = block == removed or block not in cut.order
            assert flow.dominators.dominates(removed, block) == expected


def test_deep_graphs_need_no_recursion():
    depth = 1500
    down = "".join(f"h{i}:\n  br label %h{i + 1}\n" for i in range(depth))
    up = "".join(
        f"h{2 * depth - i - 1}:\n  br i1 %c, label %h{i}, label %h{2 * depth - i}\n"
        for i in range(depth)
    )
    text = f"define void @f(i1 %c) {{\n  br label %h0\n{down}{up}h{2 * depth}:\n  ret void\n}}\n"
    module = read_module(text)
    assert Values(module, module.functions[0]).loops.depth(f"%h{depth}") == depth
