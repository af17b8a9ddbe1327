"""Stop a Hugging Face `generate` loop once the verdict of what it writes is settled.

A small language model gives its opinion of a film review, and a classifier reads the verdict from
that opinion. A step is eight more tokens, and a call of the classifier is a probe. The promise is
that few verdicts differ from those of the whole opinion, so it needs no labels.
"""

import argparse
import random
import time

import numpy as np
import torch
from reading_comprehension import film_reviews
from transformers import AutoModelForCausalLM, AutoTokenizer, StoppingCriteria, pipeline

import etcstat

TOKENS_PER_STEP, N_STEPS = 8, 8
PROMPT = "{}\n\nDid the writer of this review like the film? Explain in a few sentences."


class Writer:
    def __init__(self, name: str, judge: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        self.judge = pipeline("text-classification", judge)

    def write(self, reviews: list[str], *criteria: StoppingCriteria) -> list[list[int]]:
        """The new tokens for each review, without the padding of those that ended first."""
        chats = [[{"role": "user", "content": PROMPT.format(review)}] for review in reviews]
        prompts = self.tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        length = TOKENS_PER_STEP * N_STEPS
        written = self.model.generate(
            **prompts,
            do_sample=False,
            min_new_tokens=length,  # So that every sequence has every step.
            max_new_tokens=length,
            stopping_criteria=list(criteria),
        )[:, prompts["input_ids"].shape[1] :]
        return [row[row != self.tokenizer.pad_token_id].tolist() for row in written]

    def probe(self, tokens: list[int]) -> tuple[float, str]:
        """The confidence and the verdict. Recording and the live loop share this function."""
        (verdict,) = self.judge(self.tokenizer.decode(tokens))
        return verdict["score"], verdict["label"]


class StopWhenSettled(StoppingCriteria):
    """`generate` calls this after each token, so it feeds a stream instead of using `rule.run`."""

    def __init__(self, rule: etcstat.StoppingRule, writer: Writer, size: int) -> None:
        self.rule, self.writer, self.n_tokens = rule, writer, 0
        self.batch, self.verdicts = rule.stream(size), np.full(size, None)

    def __call__(self, input_ids: torch.Tensor, scores, **unused) -> torch.Tensor:
        self.n_tokens += 1
        if self.n_tokens % TOKENS_PER_STEP == 0:
            rows = self.batch.running
            confidence = np.full(len(rows), np.nan)
            if self.rule.probes(self.batch.step + 1):
                for index, row in enumerate(rows):
                    written = input_ids[row, -self.n_tokens :].tolist()
                    confidence[index], self.verdicts[row] = self.writer.probe(written)
            self.batch.should_stop(confidence, self.verdicts[rows])
        return torch.tensor(self.batch.halt_times > 0, device=input_ids.device)


def in_batches(items: list, size: int) -> list[list]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def serve(writer: Writer, rule: etcstat.StoppingRule, reviews: list[str], size: int):
    """The verdicts, the steps that each row needed, those that its batch ran, and the seconds."""
    verdicts, needed, ran, start = [], [], [], time.perf_counter()
    for batch in in_batches(reviews, size):
        criterion = StopWhenSettled(rule, writer, len(batch))
        writer.write(batch, criterion)
        verdicts += list(criterion.verdicts)
        needed += list(criterion.batch.halt_times)
        ran += [criterion.batch.step] * len(batch)
    return np.array(verdicts), np.mean(needed), np.mean(ran), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--judge", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    add("--count", type=int, default=400, help="reviews to calibrate on")
    add("--live", type=int, default=48, help="held-out reviews")
    add("--alpha", type=float, default=0.1)
    add("--delta", type=float, default=0.05)
    options = parser.parse_args()
    reviews = [item.document for item in film_reviews(30, 60)]
    random.Random(0).shuffle(reviews)
    held_out, calibration = reviews[: options.live], reviews[options.live :][: options.count]
    writer = Writer(options.model, options.judge)

    def steps(tokens: list[int]):
        for step in range(1, N_STEPS + 1):
            yield writer.probe(tokens[: step * TOKENS_PER_STEP])

    opinions = [row for batch in in_batches(calibration, 32) for row in writer.write(batch)]
    traces = etcstat.record(steps, opinions)
    certificate = etcstat.calibrate(
        traces, alpha=options.alpha, delta=options.delta, control="marginal"
    )
    print(certificate)

    to_the_end = etcstat.StoppingRule([np.inf] * N_STEPS)
    print(f"\nOn {len(held_out)} held-out reviews")
    print(f"{'Batch':>5}{'Tokens needed':>15}{'Tokens run':>12}{'Seconds':>9}{'Disagreement':>14}")
    for size in 1, 16:
        full, _, _, whole_seconds = serve(writer, to_the_end, held_out, size)
        verdicts, needed, ran, seconds = serve(writer, certificate.rule, held_out, size)
        shares = f"{needed / N_STEPS:15.0%}{ran / N_STEPS:12.0%}{seconds / whole_seconds:9.0%}"
        print(f"{size:5}{shares}{np.mean(verdicts != full):14.3f}")


if __name__ == "__main__":
    main()
