"""The proofs of copied blocks and of a shared branch refuse every wrong edit."""

from short_loops import SHORT_SUM, records, scoped, words

from eqsel.ir.text.module import Instruction
from eqsel.ir.text.reader import read_module
from eqsel.lower.cfg.copying import duplicate_tail, share_branch
from eqsel.lower.cfg.editor import Editor
from eqsel.verify.edits.proof import Proof
from eqsel.verify.prover import Prover


def merged_by_hand(strips=True):
    module = read_module(records(skips=True))
    editor = Editor(module, module.functions[0])
    for name in ("%inner", "%close") if strips else ():
        *body, last = editor.blocks[name].instructions
        editor.put(name, [*body, last.with_attachments({})])
    origins = duplicate_tail(editor, ["%inner", "%close", "%outer"])
    return module, editor.changes_since(0), origins


def is_proved(module, changes, origins):
    return Proof(Prover(), module, module.functions[0]).copy_blocks(changes, origins).proved


def test_the_prover_refuses_every_wrong_operand_and_every_lost_instruction():
    module, changes, origins = merged_by_hand()
    assert is_proved(module, changes, origins)
    tried = 0
    for block, instructions in changes.items():
        for index, each in enumerate(instructions):
            wrong = [[]] * (index < len(instructions) - 1)
            for used in each.uses:
                old = origins.get(used, used)
                versions = {old, *(new for new in origins if origins[new] == old)}
                for other in (versions | {"%in"} if old != "%in" else versions) - {used}:
                    wrong.append([each.renamed({used: other})])
            for replacement in wrong:
                edited = [*instructions[:index], *replacement, *instructions[index + 1 :]]
                assert not is_proved(module, changes | {block: edited}, origins), replacement
                tried += 1
    assert tried > 100


def shared_by_hand():
    module = read_module(words())
    editor = Editor(module, module.functions[0])
    shared = share_branch(editor, ["%outer", "%inner"])
    changes = editor.changes_since(0)

    def is_proved_with(edits):
        proof = Proof(Prover(), module, module.functions[0])
        return proof.share_branch(changes | edits, shared).proved

    return changes, is_proved_with


def test_the_prover_refuses_every_slip_in_a_shared_branch():
    changes, is_proved_with = shared_by_hand()
    assert is_proved_with({})
    names = {*changes, *(each.name for new in changes.values() for each in new if each.name)}
    tried = 0
    for block, instructions in changes.items():
        for index, each in enumerate(instructions):
            wrong = [
                [each.renamed({used: other})] for used in each.uses for other in names - {used}
            ]
            for replacement in wrong + [[]] * (index < len(instructions) - 1):
                edited = [*instructions[:index], *replacement, *instructions[index + 1 :]]
                assert not is_proved_with({block: edited}), replacement
                tried += 1
    assert tried > 1000
    old = {block.name: block for block in read_module(words()).functions[0].blocks}
    assert not is_proved_with({"%close": old["%close"].instructions})


def test_the_prover_refuses_a_new_store_and_a_promise_that_no_longer_holds():
    module, changes, origins = merged_by_hand()
    *body, last = changes["%close"]
    more = [*body, Instruction("", "store i64 0, ptr %to, align 8"), last]
    assert not is_proved(module, changes | {"%close": more}, origins)
    assert not is_proved(*merged_by_hand(strips=False))


def test_the_prover_refuses_a_peeled_turn_that_keeps_its_scopes():
    module = read_module(scoped(SHORT_SUM))
    editor = Editor(module, module.functions[0])
    origins = duplicate_tail(editor, ["%entry", "%loop"])
    changes = editor.changes_since(0)
    assert not is_proved(module, changes, origins)
    bare = {name: [each.with_attachments({}) for each in new] for name, new in changes.items()}
    assert is_proved(module, bare, origins)
