"""Where a deployment stands in its schedule. docs/guarantee.md says why this schedule is valid."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from etcstat._deployment.options import Options

HALTS_FACTOR = 4  # The first look has this many times the halts that a step needs at the least.
RATE_FACTOR = 2.0
FEWEST_IN_A_BLOCK, BLOCK_SHARE = 10, 0.01


def share_of(number: int) -> float:
    """Of delta for a look, and of the level for a rule. From 1 on, the shares add up to 1."""
    return 1 / (number * (number + 1))


def audit_rate(n_audits: int, least: float) -> float:
    """While a rule is served. It falls with the root of the rows, as the excess cost does."""
    return min(1.0, max(least, RATE_FACTOR / math.sqrt(max(n_audits, 1))))


@dataclass(kw_only=True)
class State:
    """Audits are named by their numbers. An *era* is the time between two alarms."""

    revision: int = 0
    alarms: list[dict[str, Any]] = field(default_factory=list)  # Each one's time and reason.
    open_ended: bool
    has_verdicts: bool | None = None  # Whether grades are booleans, once there is one.

    era_start: int = 0  # The last audit before this era.
    closed: int = 0  # Up to this audit, none is open.
    n_ready: int = 0  # The finished audits of this era among those.
    first_look: int  # Its number of audits.
    look: int = 0  # The latest that was begun.
    is_looking: bool = False  # Whether that one still waits for grades.
    look_awaits: list[int] = field(default_factory=list)
    refusal: str | None = None  # Why the latest look could not calibrate.

    rule: dict[str, Any] | None = None  # The one that is served.
    rule_look: int | None = None  # That gave it. None for the rule to begin with.
    cost_used: float | None = None  # These two are shares of the cost of never stopping early.
    audit_cost: float = 1.0

    watched: int = 0  # The last audit before those that the rule's monitor is still to get.
    n_watched: int = 0
    watch_awaits: list[int] = field(default_factory=list)
    e_value: float = 1.0
    checked: bool = True

    @classmethod
    def first(cls, options: Options) -> State:
        state = cls(open_ended=options.open_ended, first_look=least_look(options))
        if options.rule is not None and options.rule.first_step is not None:
            origin = options.rule.origin or {}
            state.serve(options.rule.to_dict(), look=None, after=0)
            state.open_ended |= options.rule.open_ended
            state.cost_used = origin.get("cost_used")
            state.first_look = max(2 * origin.get("n_sequences", 0), state.first_look)
        return state

    @property
    def era(self) -> int:
        return len(self.alarms) + 1

    def size_of(self, look: int) -> int:
        return self.first_look * 2 ** (look - 1)

    @property
    def block_size(self) -> int:
        """Of the monitor's next update. Where it ends must not depend on what is still open."""
        return max(FEWEST_IN_A_BLOCK, int(BLOCK_SHARE * self.n_watched))

    def watch_level(self, options: Options) -> float:
        """Each look's rule has its own share, whether or not it comes to be served."""
        number = (self.rule_look or 0) + (options.rule is not None)
        return share_of(max(number, 1)) * options.level

    def serve(self, rule: dict[str, Any], look: int | None, after: int) -> None:
        """Begin to serve a rule, and to watch it on the audits `after` that one."""
        self.rule, self.rule_look = rule, look
        self.watched, self.n_watched, self.watch_awaits = after, 0, []
        self.e_value, self.checked = 1.0, True

    def after_alarm(self, alarm: dict[str, Any], n_started: int, options: Options) -> State:
        return State(
            revision=self.revision,
            alarms=[*self.alarms, alarm],
            open_ended=self.open_ended,
            has_verdicts=self.has_verdicts,
            era_start=n_started,
            closed=n_started,
            first_look=least_look(options),
        )


def least_look(options: Options) -> int:
    from etcstat.planning import halts_needed  # Only now, since serving does not need SciPy.

    # A net drop of 0 takes gains, and no number of halts is enough for it alone.
    alpha = min(claim.alpha or 0.01 for claim in options.promise.claims)
    return HALTS_FACTOR * halts_needed(alpha, share_of(1) * options.promise.delta)
