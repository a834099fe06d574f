"""The one loop: propose forms, rank them by the judge, and prove the best.

It settles a slice, whose forms are programs. It then confirms the function around it, whose forms
are sets of the edits that won.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from eqsel.backend.judge import Judgement, Reason, refusal

Form = TypeVar("Form", bound=Hashable)


class Subject(Protocol[Form]):
    """Code that has other forms."""

    def propose(self, contest: Contest[Form]) -> Iterable[Form]:
        """Asked at first, and again whenever there is a winner or all forms have lost.

        The contest ends when this gives nothing new.
        """

    def judge(self, form: Form) -> Judgement:
        """Against the code as it stands."""

    def sort_key(self, form: Form) -> tuple[float, ...]:
        """Among the forms that win, the best is least."""

    def prove(self, form: Form) -> Form | Judgement:
        """The checks that are too slow for any but the leader.

        Gives the form itself, or a repaired one that enters the contest, or a refusal.
        """


class Contest(Generic[Form]):
    def __init__(self, subject: Subject[Form]) -> None:
        self.subject = subject
        self.judgements: dict[Form, Judgement] = {}  # of every form that entered
        self.repairs: dict[Form, Form] = {}  # what each form became
        self.winner: Form | None = None

    def _rank(self, forms: Iterable[Form]) -> None:
        self.judgements |= {form: self.subject.judge(form) for form in forms}

    def _advance(self) -> list[Form]:
        """Prove leaders until one holds. Gives the forms that are to be ranked next."""
        subject, judgements = self.subject, self.judgements
        while winning := [form for form, judgement in judgements.items() if judgement.wins]:
            if (leader := min(winning, key=subject.sort_key)) == self.winner:
                break
            proved = subject.prove(leader)
            if isinstance(proved, Judgement):
                judgements[leader] = proved
            elif proved == leader:
                self.winner = leader
            else:
                judgements[leader], self.repairs[leader] = refusal(Reason.REPAIRED), proved
                if proved not in judgements:
                    return [proved]
        return [form for form in dict.fromkeys(subject.propose(self)) if form not in judgements]


def choose(
    subjects: Sequence[Subject[Form]],
    measure: Callable[[Mapping[Any, Sequence[Form]]], None] | None = None,
) -> list[Contest[Form]]:
    """One finished contest for each subject.

    They advance in step, so that `measure` can compile in one batch all that is judged next. It
    is given those forms by subject.
    """
    unsettled = contests = [Contest(subject) for subject in subjects]
    while entering := {each: forms for each in unsettled if (forms := each._advance())}:
        if measure:
            measure({contest.subject: forms for contest, forms in entering.items()})
        for contest, forms in entering.items():
            contest._rank(forms)
        unsettled = list(entering)
    return contests
