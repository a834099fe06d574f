"""The loop, on subjects whose forms are their own costs."""

from eqsel.backend.judge import Estimate, Reason, judge, refusal
from eqsel.ir.text.reader import read_module
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.rewrite.loop import choose
from eqsel.rewrite.repair import Repairer


class Costs:
    """The code as it stands costs 10. `proofs` has what becomes of those that do not just hold."""

    def __init__(self, forms, proofs=(), fallback=()):
        self.forms, self.proofs, self.fallback, self.asked = forms, dict(proofs), fallback, []

    def propose(self, contest):
        return self.fallback if contest.judgements and not contest.winner else self.forms

    def judge(self, form):
        return judge(Estimate(10), Estimate(form))

    def sort_key(self, form):
        return (form,)

    def prove(self, form):
        self.asked.append(form)
        return self.proofs.get(form, form)


def test_only_leaders_are_proved():
    (contest,) = choose([subject := Costs([7, 12, 3, 5], {3: refusal(Reason.UNPROVED)})])
    assert (contest.winner, subject.asked) == (5, [3, 5])
    assert contest.judgements[3].reason is Reason.UNPROVED
    assert str(contest.judgements[12]) == "10 -> 12 in the model's cost"


def test_a_repaired_form_is_ranked_anew():
    contests = choose([Costs([3, 5], {3: repaired}) for repaired in (4, 6, 11, 5)])
    assert [each.winner for each in contests] == [4, 5, 5, 5]


def test_a_subject_may_propose_more_once_all_have_lost():
    contests = choose([Costs([11], fallback=[9]), Costs([8], fallback=[1]), Costs([10])])
    assert [each.winner for each in contests] == [9, 8, None]


def test_contests_are_measured_in_step():
    batches = []
    choose([Costs([3], {3: 4}), Costs([6, 7])], lambda forms: batches.append([*forms.values()]))
    assert batches == [[[3], [6, 7]], [[4]]]


def test_a_form_repaired_back_to_the_input_costs_no_other_rewrite(monkeypatch):
    def back_to_the_input(self, *arguments, prove=Repairer.prove):
        roots = self.piece.roots
        return roots if roots[0].type.bits == 64 else prove(self, *arguments)

    monkeypatch.setattr(Repairer, "prove", back_to_the_input)
    module = read_module("""target triple = "x86_64-unknown-linux-gnu"
    define void @f(i1 noundef %c, i32 noundef %n, i64 noundef %m, ptr %p, ptr %q) {
      %divisor = select i1 %c, i32 16, i32 4
      %quotient = udiv i32 %n, %divisor
      store volatile i32 %quotient, ptr %p
      %low = and i64 %m, 1
      %even = sub i64 %m, %low
      store volatile i64 %even, ptr %q
      ret void
    }""")
    (result,) = optimize_module(module, Options()).functions
    assert [rewrite.value for rewrite in result.rewrites] == ["%quotient"]
    assert "udiv" not in module.text()
