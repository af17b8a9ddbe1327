"""The package inside other people's programs."""

import os
import random
import shutil
import signal
import subprocess
import sys
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import etcstat
from tests.test_coverage import assert_matches_serial

WAYS = [
    {"alpha": 0.1, "control": control, "method": method}
    for control, method in product(["conditional", "marginal"], ["auto", "paper"])
]
PRELUDE = f"""
import etcstat
traces = etcstat.synthetic.well_calibrated(size=300)
def rules(_=None):
    return [etcstat.calibrate(traces, **way).rule.thresholds.tolist() for way in {WAYS}]
"""
HANG_SECONDS = 120  # Only so that a hang fails; nothing here is timed.
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def run_python(code, prelude=PRELUDE, cwd=None, **environment):
    done = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        env=os.environ | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def serial_rules():
    traces = etcstat.synthetic.well_calibrated(size=300)
    return str([etcstat.calibrate(traces, **way).rule.thresholds.tolist() for way in WAYS])


@pytest.fixture
def threads_for_small_input(monkeypatch):
    monkeypatch.setattr("etcstat._guarantee.sample.CELLS_WORTH_A_THREAD", 100)


@pytest.mark.usefixtures("threads_for_small_input")
def test_calls_from_several_threads(fashion):
    def calibrate(job):
        return etcstat.calibrate(fashion[:2000], seed=job, workers=2, **WAYS[job % 4]).to_dict()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(calibrate, range(32))) == list(map(calibrate, range(32)))


@pytest.mark.usefixtures("threads_for_small_input")
@pytest.mark.parametrize("way", WAYS)
def test_workers_never_change_a_result(fashion, way):
    scale = np.random.default_rng(0).random(fashion.confidence.shape)
    for traces in (
        fashion,
        etcstat.Traces.from_losses(fashion.confidence, fashion.losses() * scale),
    ):
        first, *others = (etcstat.calibrate(traces, workers=n, **way) for n in (1, 2, 7, -1))
        assert all(other.to_dict() == first.to_dict() for other in others)


@posix_only
def test_a_process_forked_after_a_first_call(serial_rules):
    code = """
    import multiprocessing, etcstat._guarantee.sample
    from functools import partial
    etcstat._guarantee.sample.CELLS_WORTH_A_THREAD = 100
    etcstat.calibrate = partial(etcstat.calibrate, workers=2)
    before = rules()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(rules, range(4)) == [before] * 4
    print(before)
    """
    assert run_python(code) == serial_rules


def test_with_the_jit_off(serial_rules):
    code = "import warnings; warnings.simplefilter('error'); print(rules())"
    assert run_python(code, NUMBA_DISABLE_JIT="1") == serial_rules


def test_a_read_only_install_without_a_home(serial_rules, tmp_path):
    # Files in place of the cache folders stop even an administrator from writing there.
    copy = tmp_path / "etcstat"
    shutil.copytree(Path(etcstat.__file__).parent, copy, ignore=shutil.ignore_patterns("__pyc*"))
    for folder in [copy, *filter(Path.is_dir, list(copy.iterdir()))]:
        (folder / "__pycache__").touch()
    nowhere = str(copy / "__pycache__" / "home")
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], nowhere)
    output = run_python("print(rules(), etcstat.__file__)", cwd=tmp_path, **homes)
    assert output == f"{serial_rules} {copy / '__init__.py'}"
    assert not list(tmp_path.rglob("*.nb*"))


def test_applying_a_rule_imports_neither_numba_nor_scipy(tmp_path):
    code = """
    import sys, etcstat
    etcstat.StoppingRule([0.5, 0.5]).save("rule.json")
    rule = etcstat.StoppingRule.load("rule.json")
    assert rule.should_stop(1, etcstat.scores.margin([0.1, 0.9]))
    assert rule.should_stop([1], [0.6]).all() and rule.halt_times([[0.1, 0.2]]) == 2
    print({"numba", "scipy", "tqdm", "matplotlib"} & set(sys.modules))
    """
    assert run_python(code, prelude="", cwd=tmp_path) == "set()"


def test_the_callers_arrays_and_global_state_are_left_alone(fashion):
    arrays = [np.array(a[:500]) for a in (fashion.confidence, fashion.predictions, fashion.labels)]
    options = {"lengths": np.full(500, 20), "groups": np.arange(500)[::-1], "cost": np.arange(28.0)}
    grid = np.array([0.9, 0.1, 0.5])
    everything = [*arrays, *options.values(), grid]
    copies = [array.copy() for array in everything]

    def state():
        legacy = np.random.get_state()  # noqa: NPY002
        return legacy[1].tobytes(), legacy[2:], random.getstate(), warnings.filters[:], np.geterr()

    calibrate, check_coverage, before = etcstat.calibrate, etcstat.check_coverage, state()
    traces = etcstat.Traces(*arrays, **options)
    for way in WAYS:
        rule = calibrate(traces.split(0.9)[0], grid=grid, **way).rule
        etcstat.Monitor(rule).update(traces)
        etcstat.evaluate(rule, traces)
        check_coverage(traces, n=50, trials=2, **way)
    assert state() == before
    for array, copy in zip(everything, copies, strict=True):
        assert array.flags.writeable
        assert_array_equal(array, copy)


def test_no_warning_filter_of_other_code_is_removed(tmp_path):
    # A fresh process, since most filters are added while SciPy and Numba are first imported.
    code = """
    import sys, warnings, numpy
    added = []
    class Neighbour:
        def find_spec(self, name, path, target=None):
            if name in ("scipy.special", "numba", "etcstat.cli.commands"):
                warnings.filterwarnings("ignore", message=f"added while importing {name}")
                added.append(warnings.filters[0])
    sys.meta_path.insert(0, Neighbour())
    before, show = warnings.filters[:], warnings.showwarning
    import etcstat, etcstat.cli
    etcstat.synthetic.well_calibrated(size=300).save("traces.npz")
    assert etcstat.cli.main(["calibrate", "traces.npz", "--alpha", "0.1"]) == 0
    rule = etcstat.calibrate(etcstat.Traces.load("traces.npz"), alpha=0.1).rule
    etcstat.evaluate(rule, etcstat.Traces.load("traces.npz"))
    assert len(set(added)) == 3 and warnings.showwarning is show
    assert [entry for entry in warnings.filters if entry in before] == before
    assert set(added) <= set(warnings.filters)
    """
    run_python(code, prelude="", cwd=tmp_path)


@posix_only
@pytest.mark.parametrize(
    "pool", ["nullcontext()", "ThreadPoolExecutor(2)", "ProcessPoolExecutor(2)"]
)
def test_ctrl_c_ends_a_long_study(pool, tmp_path):
    (tmp_path / "study.py").write_text(
        textwrap.dedent(f"""
        import os, signal, time, etcstat
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        from contextlib import nullcontext
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def slow(traces):
            os.write(1, b"running\\n")
            time.sleep(0.1)
            return etcstat.StoppingRule([0.5] * 10)
        if __name__ == "__main__":
            with {pool} as executor:
                options = dict(n=5, alpha=0.1, trials=10**6, calibrator=slow, executor=executor)
                etcstat.check_coverage(etcstat.synthetic.no_slack(size=100), **options)
        """)
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, tmp_path / "study.py"]
    with subprocess.Popen(command, start_new_session=True, **pipes) as study:
        try:
            for _ in range(6):
                assert "running" in study.stdout.readline()
            study.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in study.communicate(timeout=HANG_SECONDS / 4)[1]
        finally:
            if study.poll() is None:
                os.killpg(study.pid, signal.SIGKILL)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        ("demo >&-", 0, ""),
        ("demo", 0, ""),
        ("--help", 0, ""),
        ("demo >/dev/full", 1, "etcstat: error: [Errno 28] No space left on device\n"),
        ("demo >/dev/full 2>/dev/full", 1, ""),
        ("nonsense 2>/dev/full", 2, ""),
    ],
)
def test_the_exit_of_a_process_whose_output_fails(arguments, status, complaint):
    code = "import sys, etcstat.cli.commands as c; c.demo = lambda _: c.Output('text')\n"
    code += "sys.exit(c.etcstat.cli.main())"
    command = ["sh", "-c", f'"$0" -c "$1" {arguments}', sys.executable]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as abandoned:
        done = subprocess.run(
            [*command, code],
            stdout=abandoned,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
        )
    assert (done.returncode, done.stderr) == (status, complaint)


def test_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_matches_serial(client.get_executor())
