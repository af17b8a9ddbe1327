"""Small models, and what the tests of recording share."""

import json
import re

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


def lines_in(path):
    """Those of finished sequences."""
    lines = map(json.loads, path.read_text().splitlines()[1:])
    return [line for line in lines if "failed" not in line]


def ids_in(path):
    """Of a recording whose ids are whole numbers."""
    return {int(line["id"]) for line in lines_in(path)}


def model_named_in(error):
    """What an error or its notes say to pass as `model=`."""
    text = " ".join([str(error), *getattr(error, "__notes__", ())])
    return re.search(r"model='(.*?)'", text)[1]
