"""The cache of compiled kernels, when its files are damaged or cannot be written."""

import errno
import importlib.util
import os
import random
import sys

import numba
import pytest

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")

SOURCE = """
from etcstat._base.jit import kernel

@kernel
def inner(x):
    return x + {addend}

@kernel
def outer(x):
    return 2 * inner(x)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return tmp_path / "cache"


@pytest.fixture
def start(tmp_path, cache, monkeypatch):
    """Import the two kernels afresh, as a new process would."""
    path = tmp_path / "two_kernels.py"

    def start(addend=1):
        source = SOURCE.format(addend=addend)
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        return module

    return start


def assert_cached(module, x=3, expected=(4, 8)):
    assert (module.inner(x), module.outer(x)) == expected
    for function in (module.inner, module.outer):
        assert function.stats.cache_hits
        assert not function.stats.cache_misses


def fill_the_disk(patch, suffixes):
    replace = os.replace

    def failing(source, target):
        if str(target).endswith(suffixes):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    patch.setattr(os, "replace", failing)


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: random.Random(0).randbytes(len(content)),
    # In a data file this is within the machine code, so the pickle around it still loads.
    "a hole": lambda content: content[:300] + bytes(200) + content[500:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_heals(start, cache, suffix, damage):
    start().outer(3)
    paths = list(cache.rglob(f"*.{suffix}"))
    assert len(paths) == 2
    for path in paths:
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    module = start()
    assert module.outer(3) == 8
    assert module.inner.stats.cache_misses
    assert_cached(start())


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_files_that_can_be_neither_read_nor_replaced(start, cache, suffix):
    start().outer(3)
    for path in list(cache.rglob(f"*.{suffix}")):
        path.unlink()
        path.mkdir()  # This stops even an administrator.
    assert start().outer(3) == 8


def test_a_folder_that_goes_away_after_the_import(start, cache):
    module = start()
    cache.rename(cache.with_name("gone"))
    cache.touch()
    assert module.outer(3) == 8


@pytest.mark.parametrize("suffixes", [(".nbi", ".nbc"), (".nbc",)])
def test_a_full_disk_never_revives_the_code_of_an_older_source(start, monkeypatch, suffixes):
    start(addend=1).outer(3)
    with monkeypatch.context() as patch:
        fill_the_disk(patch, suffixes)
        assert start(addend=10).outer(3) == 26
    assert start(addend=10).outer(3) == 26
    assert_cached(start(addend=10), expected=(13, 26))


def test_a_full_disk_never_serves_the_code_of_other_types(start, cache, monkeypatch):
    start().outer(3)
    for index in cache.rglob("*.nbi"):
        index.write_bytes(b"")
    with monkeypatch.context() as patch:
        fill_the_disk(patch, ".nbc")
        assert start().outer(0.5) == 3
    assert start().outer(0.5) == 3
    module = start()
    assert_cached(module, x=0.5, expected=(1.5, 3))
