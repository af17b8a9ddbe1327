"""Small models, and what the tests of recording share."""

import json

import numpy as np

INF = np.inf


def counting(number):
    for step in (1, 2, 3):
        yield (number + step) / 7, (number * step) % 3


class Counted:
    """A model that lists the inputs that it was given."""

    def __init__(self, steps=counting):
        self.steps, self.calls = steps, []

    def __call__(self, item):
        self.calls.append(item)
        return self.steps(item)


def assert_same(first, second):
    for name in vars(first).keys() | vars(second).keys():
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), name)


def ids_in(path):
    """Of a recording whose ids are whole numbers."""
    return {int(json.loads(line)["id"]) for line in path.read_text().splitlines()[1:]}
