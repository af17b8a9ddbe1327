"""Every byte of a compressed file is unpacked, a piece at a time, or the file is refused."""

import bz2
import gzip
import lzma
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import pytest

from etcstat._files.compression import SIGNATURES, unpack
from tests.helpers import SAMPLES

each_codec = pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
NOISE = np.random.default_rng(0).bytes(150_000)  # More than one piece, also when it is packed.


def unpacked(packed, read=lambda target: target.read()):
    signature = next(filter(packed.startswith, SIGNATURES))
    with tempfile.TemporaryFile() as file, tempfile.TemporaryFile() as target:
        file.write(packed)
        file.seek(0)
        unpack(file, signature, target, "log")
        target.seek(0)
        return read(target)


@each_codec
@pytest.mark.parametrize("n_zeros", [0, 3, 200_000])
def test_streams_that_are_padded_with_zeros(pack, n_zeros):
    parts = NOISE, b"a" * 300_000, b"", b"end"
    assert unpacked(b"".join(pack(part) + bytes(n_zeros) for part in parts)) == b"".join(parts)


@each_codec
def test_damage_anywhere_is_refused(pack):
    first, second = pack(NOISE), pack(b"more")
    for packed in (
        first[:-1],
        first + second[:-1],
        first + second[:1],
        first + b"junk",
        first + bytes(8) + b"?" + second[1:],
        first[:70_000] + bytes(50) + first[70_050:],
    ):
        with pytest.raises(ValueError, match=r"log cannot be unpacked.*damaged"):
            unpacked(packed)


@each_codec
def test_what_is_unpacked_is_never_all_in_memory(pack):
    packed = pack(bytes(10**6)) * 60
    tracemalloc.start()
    try:
        assert unpacked(packed, lambda target: target.seek(0, 2)) == 60 * 10**6
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_python_without_lzma_or_bz2_reads_other_files():
    code = (
        "import sys; sys.modules.update(lzma=None, _lzma=None, bz2=None, _bz2=None); "
        "from etcstat import Traces; [Traces.load(path) for path in sys.argv[1:]]"
    )
    paths = SAMPLES / "traces.csv", SAMPLES / "v1" / "traces.npz"
    subprocess.run([sys.executable, "-c", code, *paths], check=True)
