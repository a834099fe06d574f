"""Edits that add a branch, or keep one.

r = select c, t, f        br (freeze c), yes, no;  r = phi [t, yes], [f, no]
br (and a, b), yes, no    br (freeze a), second, no;  second: br b, yes, no
"""

from __future__ import annotations

from eqsel.ir.module import Block, Instruction
from eqsel.ir.types import I1
from eqsel.lower.cfg.body import Body, conditional
from eqsel.lower.cfg.editor import Edit
from eqsel.lower.cfg.sinking import layout_for_branch, second_test_work
from eqsel.lower.cfg.sites import (
    BranchSite,
    PairSite,
    SelectSite,
)
from eqsel.lower.cfg.writing import (
    BARRIER,
    Incoming,
    attached,
    branch_weights,
    defined,
    leaving_records,
    located,
    relabelled,
    rewired,
    with_records,
)


def spell_test(
    body: Body, site: SelectSite, origin: Instruction, into: list[Instruction]
) -> tuple[str, dict[str, str]]:
    """Compute the test inside a min or max. Its operands gain a use, so they must be defined."""
    assert site.test
    predicate, type, left, right = site.test
    frozen = {value: defined(body, type, value, origin, into) for value in (left, right)}
    name = body.function.fresh_name(f"{site.name}.test")
    into.append(located(name, f"icmp {predicate} {type} {frozen[left]}, {frozen[right]}", origin))
    return name, frozen


def select_to_branch(
    body: Body, site: SelectSite, bias: float | None = None, barrier: bool = False
) -> Edit | None:
    """`bias` is how often the condition is true; without it the selects' weights carry over."""
    layout = layout_for_branch(body, site)
    members = [body.definitions[choice.name] for choice in site.choices]
    if not layout or any("unpredictable" in member.attachments for member in members):
        return None
    old = body.blocks[body.homes[site.name]]
    origin, fresh = members[0], body.function.fresh_name
    start = old.instructions.index(origin)
    earlier = set(map(id, old.instructions[:start]))
    ahead = [each for each in layout.before if id(each) in earlier]
    staying = leaving_records(old.instructions, ahead + layout.after)
    head = staying[: len(ahead)] + [with_records(each, ()) for each in layout.before[len(ahead) :]]
    frozen: dict[str, str] = {}
    if site.makes_test:
        condition, frozen = spell_test(body, site, origin, head)
    else:
        condition = defined(body, I1, site.condition, origin, head)

    tail = fresh(f"{site.name}.end")
    work = {True: layout.if_true, False: layout.if_false}
    colder = bias is None or bias <= 0.5
    sides = [side for side in (True, False) if work[side]] or [colder]
    arms = {}
    for side in sides:
        instructions = [with_records(each, ()) for each in work[side]]
        if barrier and (side == colder or len(sides) == 1):
            instructions.append(located("", BARRIER, origin))
        instructions.append(located("", f"br label {tail}", origin))
        arms[side] = Block(fresh(f"{site.name}.{str(side).lower()}"), instructions)
    targets = [arms[side].name if side in arms else tail for side in (True, False)]
    sources = [arms[side].name if side in arms else old.name for side in (True, False)]
    branch = located("", f"br i1 {condition}, label {targets[0]}, label {targets[1]}", origin)
    weights = [
        m.attachments["prof"] for m in members if m.opcode == "select" and "prof" in m.attachments
    ]
    if bias is not None or weights:
        node = weights[0] if bias is None else branch_weights(body.module, bias)
        branch = attached(branch, prof=node)

    merges, if_true, if_false = [], dict(frozen), dict(frozen)
    for choice, member in zip(site.choices, members, strict=True):
        yes = if_true[choice.name] = if_true.get(choice.if_true, choice.if_true)
        no = if_false[choice.name] = if_false.get(choice.if_false, choice.if_false)
        text = f"phi {choice.type} [ {yes}, {sources[0]} ], [ {no}, {sources[1]} ]"
        merges.append(located(choice.name, text, member))
    return Edit(
        [old],
        [
            Block(old.name, [*head, branch]),
            *arms.values(),
            Block(tail, merges + staying[len(ahead) :]),
        ],
        relabelled(body, old.name, {old.name: tail}),
        lambda flow: flow.fork(old.name, targets, tail),
        [each.name for each in layout.if_true + layout.if_false],
    )


def hold_branch(body: Body, site: BranchSite) -> Edit:
    """Stop the back end from flattening a branch."""
    arm = body.blocks[site.arms[0]]
    *work, jump = arm.instructions
    return Edit([arm], [Block(arm.name, [*work, located("", BARRIER, jump), jump])])


def split_pair(
    body: Body, site: PairSite, biases: tuple[float, float] | None = None
) -> Edit | None:
    """`biases` are how often each test is true when it is reached."""
    old = body.blocks[body.homes[site.condition]]
    branch, origin = conditional(old.terminator), old.terminator
    if not branch or branch[0] != site.condition or "unpredictable" in origin.attachments:
        return None
    _, yes, no = branch
    own, shared = (yes, no) if site.is_and else (no, yes)
    sunk = second_test_work(body, site)
    lost = [site.condition, *(each.name for each in sunk)]
    *head, last = leaving_records(
        old.instructions, [each for each in old.instructions if each.name not in lost]
    )
    first = defined(body, I1, site.first, origin, head)
    second = body.function.fresh_name(f"{site.condition}.second")
    targets = (second, no) if site.is_and else (yes, second)
    is_latch = body.flow.dominators.dominates(shared, old.name)
    text = f"br i1 {first}, label {targets[0]}, label {targets[1]}"
    jumps = [
        with_records(located("", text, origin, *["llvm.loop"] * is_latch), last.records),
        located("", f"br i1 {site.second}, label {yes}, label {no}", origin, "llvm.loop"),
    ]
    if biases:
        nodes = [branch_weights(body.module, bias) for bias in biases]
        jumps = [attached(jump, prof=node) for jump, node in zip(jumps, nodes, strict=True)]

    def from_both(phi: Instruction) -> Incoming:
        pairs = phi.incoming()
        return pairs + [(value, second) for value, source in pairs if source == old.name]

    patches = [p for p in relabelled(body, old.name, {old.name: second}) if p.name == own]
    return Edit(
        [old],
        [
            Block(old.name, [*head, jumps[0]]),
            Block(second, [*(with_records(each, ()) for each in sunk), jumps[1]]),
        ],
        [*patches, rewired(body.blocks[shared], from_both)],
        lambda flow: flow.chain(old.name, second, own),
        lost,
    )
