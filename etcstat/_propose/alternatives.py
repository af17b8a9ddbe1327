"""What other options would likely save, judged on the screening rows alone."""

from collections.abc import Iterator
from dataclasses import replace

from etcstat._guarantee.claims import Check
from etcstat._guarantee.proposals import Brief, Screening
from etcstat._guarantee.risks import risk_of
from etcstat._propose.auto import expected_cost

WORTH_NAMING = 0.1  # The least share of the whole cost that an option must save in addition.
MORE_ROWS = 4


def alternatives(
    screening: Screening | None, brief: Brief | None, spent: float
) -> dict[str, float]:
    """The options that would spend clearly less than `spent`, in words, cheapest first."""
    if screening is None or brief is None or len(screening) == 0:
        return {}
    costs = {name: expected_cost(screening, other) for name, other in _options(screening, brief)}
    ordered = sorted(costs.items(), key=lambda item: item[1])
    return {name: cost for name, cost in ordered if cost < spent - WORTH_NAMING}


def _options(screening: Screening, brief: Brief) -> Iterator[tuple[str, Brief]]:
    main, *others = brief.checks
    claim, record = main.claim, screening.record(1)

    def with_main(check: Check) -> Brief:
        return replace(brief, checks=(check, *others))

    if claim.control == "conditional":
        yield "marginal control", with_main(replace(main, claim=replace(claim, control="marginal")))
    if claim.risk == "gap":
        net = risk_of(record, "net")
        test = net.test(None, claim.alpha, main.test.delta)
        yield 'risk="net"', with_main(Check(replace(claim, risk="net"), net, test))
    if (alpha := 2 * claim.alpha) < 1:
        doubled = Check(replace(claim, alpha=alpha), main.risk, replace(main.test, alpha=alpha))
        yield f"alpha={alpha:g}", with_main(doubled)
    if others:
        yield "the main promise alone", replace(brief, checks=(main,))
    yield f"{MORE_ROWS} times the data", replace(brief, n_test=MORE_ROWS * brief.n_test)
