"""Serve saved rules of every kind. `.ci/run` runs this where only NumPy is installed."""

import asyncio
import sys
from pathlib import Path

import etcstat


def main():
    for path in sorted(Path(__file__).parent.glob("samples/*/rule.json")):
        rule = etcstat.StoppingRule.load(path)
        answer = rule.scorer.classes[0] if rule.scorer and rule.scorer.classes else None
        steps = [(etcstat.scores.margin([0.05, 0.95]), answer)] * rule.n_steps
        expected = rule.halt_times([[0.9] * rule.n_steps], predictions=[[answer] * rule.n_steps])
        assert rule.run(steps).step == expected, path
        assert asyncio.run(rule.arun(steps)).step == expected, path

        batch = rule.stream(2)
        assert not batch.should_stop([float("nan")] * 2, [answer] * 2).any()
    assert not {"numba", "scipy", "tqdm", "chardet", "filelock"} & set(sys.modules)


if __name__ == "__main__":
    main()
