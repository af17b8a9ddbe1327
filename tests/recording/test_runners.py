"""Several inputs at a time: on executors, and as asynchronous tasks."""

import asyncio
import itertools
import os
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from etcstat import arecord, record
from tests.recording.models import Counted, assert_same, counting, ids_in

RNG = np.random.default_rng(0)


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2) as pool:
        yield pool


def test_an_executor_changes_nothing(processes):
    with ThreadPoolExecutor(2) as threads:
        for executor in threads, processes:
            assert_same(record(counting, range(90), executor=executor), record(counting, range(90)))


def test_a_large_pool_is_filled():
    barrier = threading.Barrier(80, timeout=20)
    with ThreadPoolExecutor(80) as pool:
        assert (
            len(record(lambda n: counting(n + 0 * barrier.wait()), range(80), executor=pool)) == 80
        )


@pytest.mark.parametrize("error", [ConnectionError, KeyboardInterrupt])
def test_after_a_failure_each_result_is_written_while_another_call_hangs(error, path):
    started, failed = threading.Barrier(4, timeout=20), threading.Event()

    def steps(number):
        if number < 4:
            started.wait()
        if number == 1:
            failed.set()
            raise error
        failed.wait()
        time.sleep(0.05)
        if number == 0:
            until(lambda: {2, 3} <= ids_in(path))
        return counting(number)

    model, options = Counted(steps), {"path": path, "ids": range(500), "model": "m"}
    with ThreadPoolExecutor(4) as pool, pytest.raises(error) as caught:
        record(model, range(500), executor=pool, **options)
    assert ids_in(path) == set(model.calls) - {1}
    assert len(model.calls) <= 64
    assert error is KeyboardInterrupt or "inputs[1]" in caught.value.__notes__[0]


def slow_unless_failing(number):
    if number == 1:
        raise ConnectionError
    time.sleep(0.3)
    return counting(number)


def test_dask_keeps_what_was_running_at_a_failure(path):
    from distributed import Client

    cluster = {"processes": False, "n_workers": 1, "threads_per_worker": 4}
    with Client(dashboard_address=None, silence_logs=50, **cluster) as client:
        executor = client.get_executor()
        with pytest.raises(ConnectionError):
            record(slow_unless_failing, range(4), ids=range(4), path=path, executor=executor)
        assert ids_in(path) == {0, 2, 3}
        traces = record(fresh_generator, [5] * 8, executor=executor)
        assert len(np.unique(traces.confidence)) == 8
        with pytest.raises(ValueError, match="copies of one random generator"):
            record(partial(drawing, RNG), range(8), executor=executor)


def dying(number):
    return os._exit(1) if number == 3 else counting(number)


def test_a_broken_pool_blames_no_input(path):
    with ProcessPoolExecutor(2) as pool, pytest.raises(BrokenExecutor) as caught:
        record(dying, range(9), path=path, executor=pool, catch=Exception)
    assert "inputs[" not in " ".join(caught.value.__notes__)
    assert len(record(counting, range(9), path=path)) == 9


class Rejected(Exception):
    def __init__(self, *, status):  # As with many clients' errors, this cannot be unpickled.
        super().__init__(status)


def rejecting(number):
    if number == 3:
        raise Rejected(status=400)
    return counting(number)


def test_a_caught_error_need_not_cross_processes(processes):
    assert record(rejecting, range(9), catch=Rejected, executor=processes).n_failed == 1


def drawing(rng, _):
    return [(rng.random(), 0)]


def spawning(rng, _):
    return drawing(rng.spawn(1)[0], _)


def module_generator(number):
    time.sleep(0.01)  # So that both workers get inputs.
    return drawing(RNG, number)


def fresh_generator(number):
    return drawing(np.random.default_rng(), number)


def only_carrying(rng, number):
    return counting(number)


def seeding(number):
    np.random.seed(number)  # noqa: NPY002
    return drawing(np.random, number)


@pytest.mark.parametrize("steps", [partial(drawing, RNG), partial(spawning, RNG), module_generator])
def test_copies_of_a_generator_are_refused_and_leave_nothing(steps, path):
    if getattr(steps, "func", None) is spawning and np.__version__.startswith("1."):
        pytest.skip("NumPy 1 seeds a copy's children anew, so they are independent")
    with ProcessPoolExecutor(2) as pool, pytest.raises(ValueError, match="copies of one random"):
        record(steps, range(500), ids=range(500), path=path, executor=pool)
    assert ids_in(path) == set()


def default_generator(number):
    time.sleep(0.01)
    return drawing(np.random, number)


def test_copies_of_numpys_default_generator_are_refused():
    pool = ProcessPoolExecutor(2, initializer=partial(seeding, 0))
    with pool, pytest.raises(ValueError, match="copies of one random"):
        record(default_generator, range(500), executor=pool)


@pytest.mark.parametrize("steps", [fresh_generator, partial(only_carrying, RNG), seeding])
def test_other_uses_of_generators_are_fine(steps, processes):
    assert len(np.unique(record(steps, range(40), executor=processes).confidence[:, 0])) == 40


def cascade(meter, _):
    def ask(price):
        time.sleep(0.001)
        meter.total = getattr(meter, "total", 0) + price
        return 0.5, 0

    return [partial(ask, price) for price in (1, 4, 20)]


class Meter:
    total = 0


def test_a_shared_meter_is_refused_and_leaves_no_false_bill(path):
    meter = Meter()
    options = {"clock": lambda: meter.total, "path": path, "ids": range(40)}
    with ThreadPoolExecutor(8) as pool, pytest.raises(ValueError, match="third value"):
        record(partial(cascade, meter), range(40), executor=pool, **options)
    assert (record(partial(cascade, meter), range(40), **options).probe_cost == [1, 4, 20]).all()


def test_tasks_share_no_meter_either():
    meter = Meter()

    async def steps(_):
        await asyncio.sleep(0)
        meter.total += 1
        yield 0.5, 0

    with pytest.raises(ValueError, match="third value"):
        asyncio.run(arecord(steps, range(40), clock=lambda: meter.total))


def test_time_and_a_meter_for_each_thread_are_fine():
    own = threading.local()
    with ThreadPoolExecutor(8) as pool:
        read = partial(record, partial(cascade, own), range(40), executor=pool)
        assert (read(clock=lambda: getattr(own, "total", 0)).probe_cost == [1, 4, 20]).all()
        assert read(clock=lambda: 1000 * time.perf_counter()).probe_cost.min() >= 0.9


class Client:
    """An asynchronous model. The inputs in `hanging` never finish."""

    def __init__(self, hanging=(), failing=()):
        self.calls, self.hanging, self.failing = [], hanging, failing
        self.n_open = self.most_open = 0

    async def steps(self, number):
        self.calls.append(number)
        self.n_open += 1
        self.most_open = max(self.most_open, self.n_open)
        try:
            for step in counting(number):
                await asyncio.sleep(3600 if number in self.hanging else 0)
                if number in self.failing:
                    raise ConnectionError
                yield step
        finally:
            self.n_open -= 1


def test_arecord_keeps_to_its_concurrency_and_awaits_its_grader():
    async def judge(_, answer):
        await asyncio.sleep(0)
        return answer == 0

    client = Client()
    traces = asyncio.run(arecord(client.steps, range(50), grade=judge, concurrency=5))
    assert_same(traces, record(counting, range(50), grade=lambda _, answer: answer == 0))
    assert client.most_open == 5


def test_cancelling_keeps_what_is_finished_and_closes_the_rest(path):
    client, options = Client(hanging={0, 5}), {"path": path, "ids": range(20), "model": "m"}

    async def cancel_and_resume():
        task = asyncio.create_task(arecord(client.steps, range(20), catch=Exception, **options))
        while len(client.calls) < 20 or client.n_open > 2:
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (client.n_open, ids_in(path)) == (0, set(range(20)) - {0, 5})
        assert len(asyncio.all_tasks()) == 1
        client.hanging = ()
        return await arecord(client.steps, range(20), **options)

    assert len(asyncio.run(cancel_and_resume())) == 20
    assert client.calls[20:] == [0, 5]


def test_an_error_starts_no_more_tasks_and_keeps_those_that_run(path):
    client = Client(failing={2})
    with pytest.raises(ConnectionError):
        asyncio.run(arecord(client.steps, range(99), ids=range(99), path=path, concurrency=4))
    assert (client.calls, ids_in(path)) == ([0, 1, 2, 3], {0, 1, 3})
    with pytest.raises(ConnectionError):  # Without a file, there is nothing to wait for.
        asyncio.run(arecord(Client(hanging={0}, failing={2}).steps, range(9)))


def test_two_calls_on_one_file_pay_once(path):
    client, options = Client(), {"path": path, "model": "m"}

    async def both():
        return await asyncio.gather(*(arecord(client.steps, range(40), **options) for _ in "ab"))

    assert_same(*asyncio.run(both()))
    assert len(client.calls) == 40

    model = Counted(lambda number: time.sleep(0.001) or counting(number))
    with ThreadPoolExecutor(2) as pool:
        assert_same(*pool.map(partial(record, model, **options), itertools.repeat(range(80), 2)))
    assert sorted(model.calls) == list(range(40, 80))
