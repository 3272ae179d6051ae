"""How often one kind of prefix is sent again, and how soon."""

from dataclasses import dataclass, field
from math import exp
from typing import NamedTuple

from cachekeel.providers.contract import Contract

STEPS = 5  # of the wait for a return
_FIRST_STEP = 90.0  # seconds; most people have answered within five of these
_DOUBT = 0.25  # the share of a loss that a prefix counts for before its wait is over
_TOOL_SECONDS = 10.0  # until then, not even a tool has had time to answer
_LATE_SECONDS = 450.0  # the usual further wait for one that is late
# Old outcomes fade, so that the odds follow traffic that changes. That takes both of these.
_MEMORY_SECONDS = 1800.0
_MEMORY_OUTCOMES = 40.0
_FADE = 0.97

# That a prefix comes back within the short lifetime, and if it does not, within the long one.
# A call makes some twenty of these, so they are plain pairs.
Odds = tuple[float, float]


class Visibility(NamedTuple):
    """Recent first returns of prefixes that this process had sent, and that another had.

    One worker in eight sees an eighth of the returns, and must not conclude that few come back.
    """

    here: float = 0.0
    elsewhere: float = 0.0

    @property
    def share(self) -> float:
        """Squared, since it is rough and a missed read costs more than a wasted write."""
        return ((self.here + 1) / (self.here + self.elsewhere + 1)) ** 2

    def after(self, here: bool) -> "Visibility":
        return Visibility(self.here * _FADE + here, self.elsewhere * _FADE + (not here))


def step_of(contract: Contract, kind: str) -> float:
    """The wait is the short lifetime. It is cut short where nothing shows that anyone answers."""
    step = contract.lifetimes[0].seconds / STEPS
    return step if step <= _FIRST_STEP or "after" in kind or "again" in kind else _FIRST_STEP


@dataclass(slots=True)
class ReuseStats:
    """A prefix that was just sent has had no time to come back, so it is not yet a loss."""

    at: float = 0.0
    since: float = 0.0  # when the first prefix of this kind was sent
    waiting: list[int] = field(default_factory=lambda: [0] * STEPS)  # by the step of their sending
    settled: float = 0.0  # returns and losses together
    soon: float = 0.0
    late: float = 0.0
    could_be_late: float = 0.0  # of the losses, those so recent that they may yet come back late

    def sent(self, now: float, step: float) -> None:
        if now > self.at:
            if steps := int(now // step - self.at // step):
                self._advance(steps, step)
            self.at = now
        self.waiting[-1] += 1

    def settle(self, sent_at: float, step: float) -> None:
        """Stop waiting for a prefix: it has come back, or is known never to."""
        age = max(int(self.at // step - sent_at // step), 0)
        if age < STEPS and self.waiting[~age]:
            self.waiting[~age] -= 1
            self.settled += 1

    def odds(self, prior: Odds, weights: tuple[float, float], visible: float, hasty: bool) -> Odds:
        """The observed rates, each drawn towards its prior as if that had been seen so often.

        `visible` is the share of returns that come to this process and not to another. Prefixes of
        the last two steps always count against the long lifetime, which is a bet, but against
        writing at all only if `hasty`.
        """
        soon, late, waiting = self.soon, self.late, self.waiting
        chances = self.settled + _DOUBT * sum(waiting)
        late_chances = (chances - soon - self.could_be_late) * visible
        if not hasty or self.at < self.since + _TOOL_SECONDS:
            chances -= _DOUBT * (waiting[-1] + waiting[-2])
        return (
            (soon + weights[0] * prior[0]) / (max(chances * visible, soon + late) + weights[0]),
            (late + weights[1] * prior[1]) / (max(late_chances, late) + weights[1]),
        )

    def _advance(self, steps: int, step: float) -> None:
        due = self.waiting[:steps]
        self.waiting = self.waiting[steps:] + [0] * len(due)
        self.settled += sum(due)
        patience = exp(-step / _LATE_SECONDS)
        for count in due:
            self.could_be_late = self.could_be_late * patience + count
        self.could_be_late *= patience ** (steps - len(due))
        if self.settled > _MEMORY_OUTCOMES:
            kept = max(_MEMORY_OUTCOMES / self.settled, exp(-steps * step / _MEMORY_SECONDS))
            self.settled *= kept
            self.soon *= kept
            self.late *= kept
            self.could_be_late *= kept


StatsByKind = dict[str, ReuseStats]
