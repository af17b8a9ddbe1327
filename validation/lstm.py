"""The kind of model that Ringel et al. stop early: an LSTM that also learns when it is right."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from tqdm import trange

import etcstat


class Reader(nn.Module):
    """At each step, a score for every class, and the log-odds that the best of them is right."""

    def __init__(self, n_classes: int, units: int = 32) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, units, batch_first=True)
        self.answer, self.confidence = nn.Linear(units, n_classes), nn.Linear(units, 1)

    def forward(self, series: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        states, _ = self.lstm(series[..., None])
        return self.answer(states), self.confidence(states)[..., 0]

    def loss(self, series: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        scores, log_odds = self(series)
        labels = labels[:, None].expand_as(log_odds)
        right = (scores.argmax(dim=-1) == labels).float()
        of_answers = functional.cross_entropy(scores.flatten(0, 1), labels.flatten())
        return of_answers + 0.2 * functional.binary_cross_entropy_with_logits(log_odds, right)


def train_and_record(table: np.ndarray, epochs: int, seed: int) -> etcstat.Traces:
    """Train on 70% of the rows, choose the epoch on 10%, and return the traces of the rest.

    A row of `table` is a label and then a series, as in the UCR archive.
    """
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # The result would otherwise depend on the number of cores.
    classes, codes = np.unique(table[:, 0], return_inverse=True)
    series, labels, n = torch.tensor(table[:, 1:]), torch.tensor(codes), len(table)
    training, validation, rest = torch.randperm(n).tensor_split([n * 7 // 10, n * 8 // 10])
    model, batch_size = Reader(len(classes)), 64
    optimizer = torch.optim.Adam(model.parameters())
    # The authors train until the validation loss stalls. A schedule takes a known time.
    updates = epochs * len(training.split(batch_size))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=updates)
    best, least_loss = model, np.inf
    for _ in trange(epochs, unit="epoch", leave=False, disable=None):
        for rows in training[torch.randperm(len(training))].split(batch_size):
            optimizer.zero_grad()
            model.loss(series[rows], labels[rows]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            loss = model.loss(series[validation], labels[validation]).item()
        if loss < least_loss:
            best, least_loss = copy.deepcopy(model), loss
    with torch.no_grad():
        scores, log_odds = best(series[rest])
    return etcstat.Traces(log_odds.sigmoid().numpy(), scores.argmax(dim=-1).numpy(), codes[rest])
