"""Seeded fuzzing of the parsers that eqsel has of its own. FUZZ_ROUNDS=5000 goes further."""

import os
import random
import re
from pathlib import Path

import pytest
from profiles import format_line

from eqsel.errors import InputError
from eqsel.ir.text.module import Module
from eqsel.ir.text.reader import normalize, parse
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.profile import lines
from eqsel.profile import reader as profiles
from eqsel.rules.catalog import read_rules, shipped_sets
from eqsel.targets.files import MODELS
from eqsel.targets.select import load_model

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))
AWKWARD = (Path(__file__).parents[1] / "data" / "awkward.ll").read_text()
# What the text layer searches for, so what it must not find inside a name.
TRAPS = [
    *"()[]{}<>,:;=*#!%@ ",
    *(", ", " = ", "label %", "label %x", ", !dbg !1", ", !", " #0", "@f(", "%0", "7", " to "),
    *("\\22", "\\0A}\\0A", "\\5C", "é", "define ", "@llvm.", "select ", "blockaddress(", " asm "),
    *("comdat", " global ", "optnone", "#dbg_", "..."),
]
SCRAPS = [*TRAPS, "", "\n", '"', "'", "-1", "0", "9" * 30, "1e999", "nan", "(" * 500, "\0", "i0"]


def with_hard_names(seed):
    rng, spellings = random.Random(seed), {}

    def respell(match):
        if match[2] not in spellings:
            traps = rng.choices(TRAPS, k=rng.randint(1, 3))
            traps.insert(rng.randint(0, len(traps)), match[2][2:])
            spellings[match[2]] = "".join(traps)
        return f'{match[1]}"{spellings[match[2]]}"' if match[1] is not None else spellings[match[2]]

    return re.sub(r"(^|[%@$])?(N\.[a-z]+)", respell, AWKWARD, flags=re.M)


def mutated(text, seed):
    rng = random.Random(seed)
    tokens = re.findall(r"[\w.-]+|\s+|.", text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(tokens))
        replacements = [rng.choice(SCRAPS), rng.choice(tokens), "", tokens[at] * 2]
        tokens[at] = rng.choice(replacements)
    return "".join(tokens if rng.random() < 0.9 else tokens[: rng.randrange(len(tokens))])


def shape(text):
    """All that the text layer makes of a module, with places for names."""
    module = Module(text)
    functions = []
    for function in module.functions:
        names = [parameter.name for parameter in function.parameters]
        names += [block.name for block in function.blocks]
        names += [instruction.name for instruction in function.instructions()]
        place = {name: index for index, name in enumerate(names)}
        instructions = [
            (
                each.opcode,
                [place.get(use) for use in each.uses],
                list(each.attachments),
                (operation := each.operation) and (operation.op, len(operation.operands)),
                each.opcode == "phi" and [place[block] for _, block in each.incoming()],
            )
            for each in function.instructions()
        ]
        edges = [[place[name] for name in block.successors] for block in function.blocks]
        attributes = module.attributes(function)
        functions.append((instructions, edges, len(attributes), attributes.get("target-cpu")))
    assert normalize(module.text()) == text
    return functions


def test_the_text_layer_agrees_with_llvm():
    text = normalize(AWKWARD)
    llvm_module = parse(text)
    expected = [
        [each.opcode for block in function.blocks for each in block.instructions]
        for function in llvm_module.functions
        if not function.is_declaration
    ]
    assert [[each[0] for each in function[0]] for function in shape(text)] == expected


def test_the_spelling_of_names_changes_nothing():
    expected = shape(normalize(AWKWARD))
    for seed in range(ROUNDS):
        assert shape(normalize(with_hard_names(seed))) == expected, seed


def test_the_spelling_of_names_changes_no_rewrite():
    def optimized(text):
        module = Module(normalize(text))
        optimize_module(module, Options())
        return [[each[0] for each in function[0]] for function in shape(normalize(module.text()))]

    expected = optimized(AWKWARD)
    assert "udiv" not in expected[0]
    for seed in range(ROUNDS // 6):
        assert optimized(with_hard_names(seed)) == expected, seed


def test_damaged_ir_is_refused_or_understood():
    understood = 0
    for seed in range(ROUNDS * 10):
        try:
            text = normalize(mutated(AWKWARD, seed))
        except InputError:
            continue
        defined = [function for function in parse(text).functions if not function.is_declaration]
        assert len(shape(text)) == len(defined), seed
        understood += 1
    assert 0 < understood < ROUNDS * 10


def rule_file(seed):
    text = random.Random(seed).choice(list(shipped_sets().values())).read_text()
    return "\n\n".join(random.Random(seed).choices(text.split("\n\n"), k=2))


def model_file(seed):
    lines = random.Random(seed).choice(sorted(MODELS.glob("*.toml"))).read_text().splitlines()
    return "\n".join(lines[:60])


def profile_file(seed):
    about = lines.subject("f", seed, place=(3, 0), source=[("f.c", 4, 2, "f")])
    return f"{lines.HEADER}\n{format_line('branch', (40, 35, 5, 60, 58, 2), about)}" * 2


@pytest.mark.parametrize(
    ("name", "sample", "read"),
    [
        ("mine.rules", rule_file, lambda path: read_rules([path])),
        ("mine.toml", model_file, load_model),
        ("mine.eqprof", profile_file, profiles.read_profile),
    ],
)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, name, sample, read):
    path, refused = tmp_path / name, 0
    for seed in range(ROUNDS * 3):
        path.write_text(mutated(sample(seed), seed))
        try:
            read(str(path))
        except InputError as error:
            assert name in str(error), seed
            refused += 1
    assert 0 < refused < ROUNDS * 3
