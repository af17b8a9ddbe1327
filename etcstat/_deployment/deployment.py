"""The deployment that users hold. It checks its options, and calls the server or an update."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from etcstat._base.arrays import show
from etcstat._base.checks import (
    Control,
    GuaranteeWarning,
    MethodName,
    RiskName,
    check_count,
    check_type,
    warn,
)
from etcstat._base.files import FilePath
from etcstat._data.steps import AsyncSteps, Step, completed
from etcstat._deployment.options import Options
from etcstat._deployment.state import State
from etcstat._guarantee.promise import Claim, Promise, as_claims
from etcstat.rule import StoppingRule

if TYPE_CHECKING:
    from etcstat.certificate import Certificate
    from etcstat.traces import Traces

# Imports are made where they are used: SQLAlchemy is optional, and serving needs no Numba.


class Served(NamedTuple):
    """What `Deployment.run` gives.

    Attributes
    ----------
    prediction, confidence, step
        As in `Halt`. An audit gives the full-input answer, since that is paid for.
    id
        The request's, or a random one. `grade` gets it as a number or as text.
    audited : bool
        Whether the request was read to its end for the store.
    """

    prediction: Any
    confidence: float
    step: int
    id: Any
    audited: bool


class Deployment:
    """A rule that calibrates, audits and improves itself while it serves.

    It reads a random share of the requests to their ends, and keeps those *audits* in a store.
    `update` calibrates on them each time that they have doubled, and watches the rule that is
    served. After an alarm, it reads everything until the later audits give a new rule.

    Parameters
    ----------
    store : str or Path
        The path of a SQLite file, or a URL such as ``postgresql://user:password@host/database``.
        Threads, tasks and processes may share either, and machines the second.
    model : str
        A name for the model, with its prompt and settings. Each name has its own audits and rules,
        and must always come with the same options.
    alpha, delta, control, method
        As for `calibrate`. `delta` is for all the rules between two alarms together.
    risk : {"disagreement", "gap", "net"}, default "disagreement"
        The last two need a `grade` in `update`.
    also : list of Claim, optional
        Further promises. A claim's `label` is a full-input answer.
    rule : StoppingRule, optional
        One to begin with, which promises no less. It keeps its own delta.
    audit : float, default 0.01
        The least share of the requests that is audited.
    level : float, default 0.01
        The tolerated chance that the next alarm is a false one.
    open_ended : bool, default False
        Whether sequences may differ in length.
    seed : int, optional
        For the coins and the splits. The first to open the model's store decides those.

    See Also
    --------
    calibrate, rows_to_label, Monitor : The steps that it takes for you.

    Notes
    -----
    The requests must be independent. The promise is for those whose runs finish, while they are
    drawn alike: between a shift and its alarm, there is none.

    Examples
    --------
    >>> import etcstat, tempfile
    >>> folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    >>> live = etcstat.Deployment(f"{folder.name}/audits.db", model="v1", alpha=0.2)
    >>> live.run([(0.6, "cat"), (0.9, "dog")], id=7)
    Served(prediction='dog', confidence=0.9, step=2, id=7, audited=True)
    >>> live.update(), live.n_audits
    (False, 1)
    >>> del live
    >>> folder.cleanup()
    """

    def __init__(
        self,
        store: FilePath,
        *,
        model: str,
        alpha: float,
        delta: float = 0.01,
        control: Control = "conditional",
        risk: RiskName = "disagreement",
        also: Iterable[Claim] = (),
        method: MethodName = "auto",
        rule: StoppingRule | None = None,
        audit: float = 0.01,
        level: float = 0.01,
        open_ended: bool = False,
        seed: int | None = None,
    ) -> None:
        from etcstat._deployment.database import Database
        from etcstat._deployment.server import Server
        from etcstat._deployment.store import Store

        if not (isinstance(model, str) and model.isprintable() and model not in ("", "unnamed")):
            raise ValueError(f'model must be a name, such as "cascade-v3", not {show(model)}.')
        if rule is not None:
            check_type(rule, "rule", StoppingRule)
        if seed is not None:
            seed = check_count(seed, "seed", least=0)
        claims = as_claims(also)
        promise = Promise(alpha=alpha, delta=delta, control=control, risk=risk, also=claims)
        options = Options(
            promise=promise,
            method=method,
            audit=audit,
            level=level,
            open_ended=open_ended,
            rule=rule,
        )
        options.check_rule(model)
        self._store = Store(Database(store), model)
        self._server = Server(self._store, options, seed)
        weakref.finalize(self, self._server.link.close)

    def run(self, steps: Iterable[Step], id: Any = None, cohort: Any = None) -> Served:
        """Serve one request, as `StoppingRule.run` does. An audit's own errors are only logged.

        Parameters
        ----------
        steps : iterable
            As for `StoppingRule.run`, but they must end, since an audit reads them all. Each step
            may give its cost as a third value. A missing confidence counts as ``-inf``.
        id : str or int, optional
            The name of this one request, which `grade` gets. One that comes again is a retry, so
            never pass the id of an item, a question or a user.
        cohort : str or int, optional
            The request's site, language or the like, for a claim about one of them.
        """
        halt, name, is_audited = completed(self._server.serve(steps, id, cohort, False))
        return Served(*halt, name, is_audited)

    async def arun(self, steps: AsyncSteps, id: Any = None, cohort: Any = None) -> Served:
        """As `run`, where the iterator and each probe may be asynchronous."""
        halt, name, is_audited = await self._server.serve(steps, id, cohort, True)
        return Served(*halt, name, is_audited)

    def update(self, grade: Callable[[Any, Any], Any] | None = None) -> bool:
        """Grade, watch and calibrate, as far as the audits allow. True if it raised an alarm.

        Call it from a scheduled job, as often as you like. Calls at once take turns.

        Parameters
        ----------
        grade : callable, optional
            ``grade(id, answer)`` gives an answer's quality: always a boolean, or always a number
            from 0 to 1. It returns None for "not yet", and "skip" for "never".

        Raises
        ------
        ConnectionError
            If the store is out of reach. The next call goes on from there.
        """
        from etcstat._deployment.update import Update

        if not (grade is None or callable(grade)):
            raise TypeError(f"grade must be a function of an id and an answer, not {show(grade)}.")
        server = self._server
        server.refresh()
        try:
            with self._store.database.locked(f"update {self._store.model}"):
                update = Update(self._store, server.options, server.salt, grade)
                has_alarm = update.run()
        finally:
            server.refresh()
        if not update.state.checked:
            warn(
                "NOT CHECKED. The grades that are missing could raise an alarm against the rule "
                "that is served. Pass update a grade, and let it skip fewer audits.",
                GuaranteeWarning,
            )
        return has_alarm

    @property
    def rule(self) -> StoppingRule | None:
        """The rule that this process serves, or None while it reads everything."""
        return self._server.plan.rule

    @property
    def audit_rate(self) -> float:
        """The chance that the next request is audited."""
        return self._server.audit_rate

    @property
    def certificate(self) -> Certificate | None:
        """Of the rule that is served, unless it was given. Its evidence is in its `to_dict`."""
        from etcstat._deployment.certificates import StoredCertificate

        state = self._state()
        if state.rule_look is None:
            return None
        return StoredCertificate(self._store.certificate(state.era, state.rule_look))

    @property
    def n_audits(self) -> int:
        """The audits that have finished, also those before an alarm."""
        return self._store.n_audits()

    @property
    def n_alarms(self) -> int:
        """The alarms that have been raised for this model."""
        return len(self._state().alarms)

    @property
    def traces(self) -> Traces | None:
        """The finished audits in the order of their starts, with the grades that are known.

        Those grades were chosen by looking at the audits, so a calibration of your own on them
        keeps no promise, unless it is for the risk "disagreement".
        """
        from etcstat._deployment.tracing import all_traces

        return all_traces(self._store, self._state(), self._server.options)

    def _state(self) -> State:
        self._server.refresh()
        return self._store.state()

    def to_dict(self) -> dict[str, Any]:
        """What is served and why, ready for `json.dumps`."""
        from etcstat._deployment.status import status_of

        self._server.refresh()
        status = status_of(self._store)
        for name, count in self._server.link.unsaved_counts().items():
            status[name] += count
        return status

    def __repr__(self) -> str:
        from etcstat._deployment.status import in_words

        try:
            return in_words(self.to_dict())
        except ConnectionError as error:
            serves = "no rule" if self.rule is None else repr(self.rule)
            return f"Deployment of {show(self._store.model)}, which serves {serves}. {error}"
