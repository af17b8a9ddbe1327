"""The commands' arguments and their help."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from etcstat import __version__
from etcstat._base.checks import CONTROLS, METHODS, PVALUES, RISK_NAMES
from etcstat.cli.claims import parse_claim

_TRACES = (
    "a .npz file, or a CSV, TSV, JSON or Parquet table, also compressed with gzip; - reads "
    "standard input. A table has a row for each step of each sequence, and the columns id, step, "
    "confidence, and prediction, quality or loss; optionally also label, group, cohort, cost "
    "and probe_cost. Several files are joined"
)
_ALPHA = "the tolerated risk, such as 0.1"


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="etcstat",
        description="Calibrate when a sequence model may stop early, with a finite-sample "
        "guarantee on the accuracy lost.",
        epilog="Start with: etcstat demo",
    )
    parser.add_argument("--version", action="version", version=f"etcstat {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, example: str) -> ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, epilog=f"Example: etcstat {name} {example}"
        )

    summary = "Compare marginal and conditional rules on bundled and simulated traces."
    add = command("demo", summary, "--seed 1").add_argument
    add("--alpha", type=float, default=0.1, help="the tolerated risk (default: 0.1)")
    add("--seed", type=int, default=0, help="for the splits (default: 0)")

    calibrate = command(
        "calibrate", "Find a rule and print its certificate.", "log.csv --alpha 0.1 --out rule.json"
    )
    add, one_of = calibrate.add_argument, calibrate.add_mutually_exclusive_group(required=True)
    add("files", metavar="FILE", nargs="+", help=_TRACES)
    one_of.add_argument("--alpha", type=float, help=_ALPHA)
    one_of.add_argument(
        "--budget",
        type=float,
        help="a share of the cost, such as 0.5: take the most careful rule within it from the "
        "table of etcstat frontier",
    )
    _add_promise(add)
    add("--out", metavar="RULE", help="write the rule to this JSON file")
    _add_screening(add)
    _add_shared(calibrate)

    summary = "Print the ids of the sequences whose labels, or grades, calibration needs next."
    label = command("label", summary, "log.csv --alpha 0.1 --labels labels.csv")
    add = label.add_argument
    add("files", metavar="FILE", nargs="+", help=_TRACES)
    add("--alpha", type=float, required=True, help=f"{_ALPHA}; all options as for calibrate")
    _add_promise(add)
    _add_screening(add)
    _add_shared(label)

    summary = "Print rules from careful to bold, whose promises all hold at once."
    frontier = command("frontier", summary, "log.csv")
    add = frontier.add_argument
    add("files", metavar="FILE", nargs="+", help=_TRACES)
    add(
        "--alphas",
        type=_numbers,
        metavar="A,B,...",
        help="calibrate for these, such as 0.02,0.05,0.1 (default: find a useful range)",
    )
    _add_promise(add)
    _add_screening(add)
    _add_shared(frontier)

    summary = "Measure a rule on held-out traces."
    evaluate = command("evaluate", summary, "rule.json held_out.csv")
    add = evaluate.add_argument
    add("rule", metavar="RULE", help="a file from: etcstat calibrate --out")
    add("files", metavar="FILE", nargs="+", help=_TRACES)
    add("--risk", choices=RISK_NAMES, help="what to measure (default: what the rule promises)")
    add("--check", action="store_true", help="exit with 3 if the traces refute the promise")
    _add_shared(evaluate)

    summary = "Add audited traces to the evidence against a rule, and exit with 3 on an alarm."
    monitor = command("monitor", summary, "rule.json today.csv --state monitor.json")
    add = monitor.add_argument
    add("rule", metavar="RULE", help="a file from: etcstat calibrate --out")
    add("files", metavar="FILE", nargs="+", help=f"{_TRACES}, less what was counted before")
    add("--state", metavar="FILE", required=True, help="keeps the evidence; the first run makes it")
    add("--level", type=float, help="the chance of ever raising a false alarm (default: 0.01)")
    _add_shared(monitor)

    summary = "Say what a deployment promises, saves and waits for."
    add = command("status", summary, "audits.db").add_argument
    add("store", metavar="STORE", help="the path of a SQLite file, or a postgresql:// URL")
    add("--model", help="the name of one model (default: all of the store's)")
    add("--json", action="store_true", help="print a list with an object for each model")

    coverage = command(
        "coverage",
        "Calibrate on many samples of a population, and count broken promises.",
        "no_slack --n 500 --alpha 0.1",
    )
    add, one_of = coverage.add_argument, coverage.add_mutually_exclusive_group(required=True)
    add(
        "file",
        metavar="POPULATION",
        nargs="?",
        help="a file of traces (- for standard input), or a name from etcstat.synthetic such as "
        "no_slack or overconfident_early (default: the bundled Fashion-MNIST traces)",
    )
    add("--n", type=int, required=True, help="the sequences (or groups) in each sample")
    one_of.add_argument("--alpha", type=float, help=_ALPHA)
    one_of.add_argument("--frontier", action="store_true", help="check every point of a frontier")
    _add_promise(add)
    add("--trials", type=int, default=1000, help="the number of samples (default: 1000)")
    add("--workers", type=int, default=1, help="processes, or -1 for all cores (default: 1)")
    _add_shared(coverage)
    return parser


def _add_promise(add: Any) -> None:
    add("--delta", type=float, default=0.01, help="the chance of a false promise (default: 0.01)")
    add(
        "--control",
        choices=CONTROLS,
        default="conditional",
        help="bound the risk among the sequences stopped by each step (the default), or only "
        "over all sequences",
    )
    add(
        "--claim",
        type=parse_claim,
        action="append",
        default=[],
        metavar="ALPHA,KEY=VALUE",
        help="one more promise, such as 0.1,label=fault or 0.05,cohort=north,control=conditional; "
        "the keys are label, cohort, risk and control; repeat for several",
    )
    add(
        "--method",
        choices=METHODS,
        default="auto",
        help="auto (the default) sets a threshold for each step; learned also uses the predicted "
        "class and the steps so far; single sets one threshold, for marginal control; paper is "
        "the published procedure",
    )
    add(
        "--risk",
        choices=RISK_NAMES,
        help="default: gap with labels, disagreement without, custom with a loss column",
    )
    add(
        "--pvalue",
        choices=PVALUES,
        help="default: the most powerful that is valid for the risk",
    )
    add("--seed", type=_seed, default=0, help="for the draws, or none to draw a seed (default: 0)")


def _add_screening(add: Any) -> None:
    add("--screening", metavar="FILE", help="other traces to propose rules, so all of FILE tests")
    add("--workers", type=int, default=1, help="threads, or -1 for all cores (default: 1)")


def _add_shared(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--column",
        type=_role_and_name,
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="a column's name in the table, such as id=patient; label= ignores the labels; "
        "repeat for several",
    )
    add(
        "--steps",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="A,B,...",
        help="a table's steps in their order, such as small,medium,large; a row that is absent "
        "before a sequence's end is then a step with no answer",
    )
    add("--model", help="a name for the model, which a rule remembers and checks")
    add(
        "--no-marks",
        dest="marks",
        action="store_false",
        help="labels such as unknown or -1 are classes, and never mark a missing label",
    )
    add(
        "--binary",
        action="store_true",
        default=None,
        help="the quality or loss is only ever 0 or 1",
    )
    one_of = parser.add_mutually_exclusive_group()  # A sheet could not tell two files' ids apart.
    one_of.add_argument(
        "--labels",
        metavar="FILE",
        help="a sheet with the columns id and label, to which etcstat label adds the ids to judge",
    )
    one_of.add_argument(
        "--ids-per-file",
        action="store_true",
        help="the ids start again in each file, so a file's name tells its sequences apart",
    )
    add("--encoding", help="of text that is not Unicode, such as cp1252")
    add("--json", action="store_true", help="print the result as JSON")


def _role_and_name(text: str) -> tuple[str, str | None]:
    role, equals, name = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form ROLE=NAME, such as id=patient")
    return role, name or None


def _seed(text: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is neither a whole number nor none") from None


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a list such as 0.02,0.05,0.1") from None
