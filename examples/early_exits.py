"""Give a PyTorch network early exits, compile it, export it to ONNX, and time what it saves.

A small convolutional network classifies Fashion-MNIST images. A step is one more block, and the
rule's thresholds live in the served model, which therefore needs nothing from etcstat.
"""

import argparse
import logging
import time
import timeit
import warnings
from functools import partial

import numpy as np
import onnxruntime
import torch
from learned_score import add_folder, load_images
from torch import nn

import etcstat

BLOCKS, WIDTH, CLASSES = 6, 48, 10
BATCH_SIZES, REPEATS = (1, 32, 256), 5


class Stage(nn.Module):
    """A residual block, the exit after it, and the threshold for leaving there."""

    def __init__(self, first: bool) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, WIDTH, 2, stride=2) if first else nn.Identity()
        self.block = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.ReLU()
        )
        self.exit = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, CLASSES))
        # In float32, a threshold could round to another than the one that was certified.
        self.register_buffer("threshold", torch.tensor(-np.inf, dtype=torch.float64))

    def advance(self, state: torch.Tensor) -> torch.Tensor:
        state = self.stem(state)
        return state + self.block(state)

    def forward(self, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        state = self.advance(state)
        confidence, answers = read(self.exit(state))
        return state, answers, confidence.double() >= self.threshold


class Network(nn.Sequential):
    """The stages. A plain call runs every block, and only the last exit."""

    def every_exit(self, state: torch.Tensor) -> torch.Tensor:
        scores = []
        for stage in self:
            state = stage.advance(state)
            scores.append(stage.exit(state))
        return torch.stack(scores, dim=1)

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        for stage in self:
            state = stage.advance(state)
        return self[-1].exit(state).argmax(dim=1)


class OneGraph(nn.Sequential):
    """The halts and answers, without a branch. It exports as one file, but runs every block."""

    def forward(self, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        halts = answers = state.new_zeros(state.shape[0], dtype=torch.long)
        for step, stage in enumerate(self, 1):
            state, latest, stops = stage(state)
            stops = stops & (halts == 0)
            halts, answers = torch.where(stops, step, halts), torch.where(stops, latest, answers)
        return halts, answers


def run_stages(stages, state: torch.Tensor, shrink: bool) -> tuple[np.ndarray, np.ndarray]:
    """The halts and answers, stage by stage. With `shrink`, an image leaves the batch as it stops.

    The loop stays outside the graphs, since the size of a batch that shrinks depends on the data.
    """
    halts, answers = np.zeros((2, len(state)), int)
    rows = np.arange(len(state))
    for step, stage in enumerate(stages, 1):
        state, latest, stops = stage(state)
        stops = stops.numpy() & (halts[rows] == 0)
        halts[rows[stops]], answers[rows[stops]] = step, latest.numpy()[stops]
        if halts.all():
            break
        if shrink and stops.any():
            state, rows = state[torch.from_numpy(~stops)], rows[~stops]
    return halts, answers


def read(scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The confidence and the answer. The promise needs the same ones in recording and serving."""
    return scores.softmax(dim=-1).max(dim=-1)


def train(images: torch.Tensor, labels: torch.Tensor, epochs: int) -> Network:
    network, batch_size = Network(*(Stage(first=step == 0) for step in range(BLOCKS))), 64
    optimizer = torch.optim.Adam(network.parameters())
    updates = epochs * len(labels.split(batch_size))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=updates)
    for _ in range(epochs):
        for rows in torch.randperm(len(images)).split(batch_size):
            scores = network.every_exit(images[rows]).flatten(0, 1)
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels[rows].repeat_interleave(BLOCKS)).backward()
            optimizer.step()
            schedule.step()
    return network.eval()  # Batch normalisation would otherwise tie an image to its batch.


def record(network: Network, images: torch.Tensor, labels: torch.Tensor) -> etcstat.Traces:
    """Every image goes through every exit, so that calibration can try any thresholds."""
    confidence, answers = read(torch.cat(serve(network.every_exit, images, 256)))
    return etcstat.Traces(confidence.numpy(), answers.numpy(), labels.numpy())


def through_onnx(model: nn.Module, example: torch.Tensor):
    """The model as a function that ONNX Runtime runs, for batches of any size."""
    program = torch.onnx.export(model, (example,), dynamic_shapes=[{0: "batch"}], verbose=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), settings)
    return lambda state: [*map(torch.from_numpy, session.run(None, {"state": state.numpy()}))]


def ways_to_serve(network: Network, convert, example: torch.Tensor) -> dict:
    one_graph, stages = convert(OneGraph(*network).eval(), example), []
    for stage in network:
        stages.append(convert(stage, example))
        example = stage.advance(example)
    return {
        "one graph": one_graph,
        "the batch waits": partial(run_stages, stages, shrink=False),
        "the batch shrinks": partial(run_stages, stages, shrink=True),
    }


def serve(model, images: torch.Tensor, size: int) -> list:
    return [model(batch) for batch in images.split(size)]


def count_departures(outputs: list, traces: etcstat.Traces, rule: etcstat.StoppingRule) -> int:
    """How many images get another halt or answer than the rule gives their traces."""
    halts, answers = (np.concatenate(part) for part in zip(*outputs, strict=True))
    expected = etcstat.evaluate(rule, traces)
    departs = (halts != expected.halt_times) | (answers != expected.predictions)
    # Kernels round differently, which can tip a confidence that lies on its threshold.
    on_edge = np.abs(traces.confidence - rule.thresholds).min(axis=1) < 1e-5
    if (departs & ~on_edge).any():
        raise SystemExit(f"The served model departs from the rule on {departs.sum()} images.")
    return departs.sum()


def shares_of_time(models, plain, images: torch.Tensor, size: int) -> np.ndarray:
    """Each model's least processor time, as a share of the plain network's."""
    runs = [partial(serve, model, images, size) for model in (plain, *models)]
    # They take turns, so that a busy spell slows all alike.
    rounds = [
        [timeit.timeit(run, timer=time.process_time, number=1) for run in runs]
        for _ in range(REPEATS)
    ]
    full, *early = np.min(rounds, axis=0)
    return np.divide(early, full)


def compare_ways(network, certificate, images, traces, backend: str) -> None:
    """Check and time each way to serve, in each runtime."""
    runtimes = {
        "PyTorch": lambda model, _: model,
        "torch.compile": lambda model, _: torch.compile(
            model, fullgraph=True, dynamic=True, backend=backend
        ),
        "ONNX Runtime": through_onnx,
    }
    sizes, example = [size for size in BATCH_SIZES if size <= len(images)], images[:8]
    print(f"\nTime on {len(images):,} images, as a share of the plain network's in that runtime")
    print(f"{'Batch size':33}", *map("{:5}".format, sizes), " Departures from the rule")
    print(f"{'Forecast':33}", *[f"{certificate.time_used:5.2f}"] * len(sizes))
    for runtime, convert in runtimes.items():
        plain, ways = convert(network, example), ways_to_serve(network, convert, example)
        shares = [shares_of_time(ways.values(), plain, images, size) for size in sizes]
        for (way, model), row in zip(ways.items(), np.transpose(shares), strict=True):
            outputs = (serve(model, images, size) for size in sizes)
            departures = sum(count_departures(one, traces, certificate.rule) for one in outputs)
            print(f"{f'{runtime}, {way}':33}", *map("{:5.2f}".format, row), f" {departures}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_folder(parser)
    add("--count", type=int, default=30_000, help="the most images to use")
    add("--epochs", type=int, default=2)
    add("--alpha", type=float, default=0.02)
    add("--timed", type=int, default=512, help="how many held-out images to serve and time")
    add("--backend", default="inductor", help="for torch.compile; eager needs no C++ compiler")
    options = parser.parse_args()
    # Each export would repeat that torchvision is absent, and a deprecation inside PyTorch.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    pixels, labels = (torch.tensor(array[: options.count]) for array in load_images(options.folder))
    cuts = [len(labels) * 4 // 6, len(labels) * 5 // 6]
    parts = (x.tensor_split(cuts) for x in (pixels.view(-1, 1, 28, 28) / 255, labels.long()))
    training, calibration, (images, labels) = zip(*parts, strict=True)

    network = train(*training, options.epochs)
    torch.set_grad_enabled(False)
    certificate = etcstat.calibrate(record(network, *calibration), alpha=options.alpha)
    rule = certificate.rule
    for stage, threshold in zip(network[:-1], rule.thresholds[:-1], strict=True):
        stage.threshold.fill_(threshold)  # The last exit keeps −∞, and takes all that reach it.
    traces = record(network, images, labels)
    accuracies = (traces.predictions == traces.labels[:, None]).mean(axis=0)
    print(certificate, etcstat.evaluate(rule, traces), sep="\n\n")
    print("\nAccuracy at each exit:", *map("{:.1%}".format, accuracies))

    timed = slice(options.timed)
    compare_ways(network, certificate, images[timed], traces[timed], options.backend)


if __name__ == "__main__":
    main()
