"""Several inputs at a time: on executors, and as asynchronous tasks."""

import asyncio
import itertools
import os
import random
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial

import numpy as np
import pytest

from etcstat import DataWarning, StoppingRule, arecord, record
from tests.recording.models import Counted, assert_same, counting, ids_in, lines_in, model_named_in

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


@pytest.mark.parametrize("error", [ConnectionError, KeyboardInterrupt, SystemExit])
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
    assert "inputs[1]" in caught.value.__notes__[0]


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
    traces = record(counting, range(9), path=path, model=model_named_in(caught.value))
    assert (len(traces), traces._retried) == (9, None)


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


def drawing_many(rng, _):
    return [(rng.random(100_000).mean(), 0)]


COPIED = [
    partial(drawing, RNG),
    partial(drawing, random.Random(0)),
    partial(drawing_many, np.random.RandomState(0)),
    partial(spawning, RNG),
    module_generator,
]


@pytest.mark.parametrize("steps", COPIED)
def test_copies_of_a_generator_are_refused_and_kept_but_not_used(steps, path):
    if getattr(steps, "func", None) is spawning and np.__version__.startswith("1."):
        pytest.skip("NumPy 1 seeds a copy's children anew, so they are independent")
    options = {"ids": range(100), "path": path, "model": "m"}
    record(fresh_generator, range(5), **options | {"ids": range(5)})
    with ProcessPoolExecutor(2) as pool:
        with pytest.raises(ValueError, match="copies of one random") as caught:
            record(steps, range(100), executor=pool, **options)
        assert "reads those of this call again" in caught.value.__notes__[-1]
        paid = lines_in(path)
        traces = record(fresh_generator, range(100), executor=pool, **options)
    assert len(paid) >= 5 + 2
    assert lines_in(path)[: len(paid)] == paid
    is_reused = np.isin(traces.confidence[:, 0], [line["confidence"] for line in paid])
    assert np.flatnonzero(is_reused).tolist() == list(range(5))


def tossing(rng, *_):
    return rng.random()


def test_grades_from_copies_of_a_generator_are_not_used_but_their_answers_are(path, processes):
    options = {"path": path, "model": "m"}
    record(counting, range(9), **options)
    with pytest.raises(ValueError, match="copies of one random"):
        record(counting, range(9), grade=partial(tossing, RNG), executor=processes, **options)
    assert record(pytest.fail, range(9), grade=lambda *_: True, **options).quality.all()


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


def reseeding(rng, seed):
    rng.seed(seed)
    return drawing(rng, seed)


@pytest.mark.parametrize("seeds", [[7] * 6, [1, 2, 3, 1, 2, 3]])
@pytest.mark.parametrize(
    "steps",
    [seeding, partial(reseeding, random.Random(0)), partial(reseeding, np.random.RandomState(0))],
)
def test_a_function_may_seed_its_own_generator(steps, seeds, processes):
    traces = record(steps, seeds, executor=processes)
    assert len(np.unique(traces.confidence)) == len(set(seeds))


def cascade(meter, _):
    def ask(price):
        time.sleep(0.001)
        meter.total = getattr(meter, "total", 0) + price
        return 0.5, 0

    return [partial(ask, price) for price in (1, 4, 20)]


class Meter:
    total = 0


def stating(_):
    return [partial(tuple, (0.5, 0, price)) for price in (1, 4, 20)]


def test_a_shared_meter_is_refused_and_only_its_costs_are_not_used(path):
    meter = Meter()
    model = Counted(partial(cascade, meter))
    with ThreadPoolExecutor(8) as pool, pytest.raises(ValueError, match="third value") as caught:
        record(model, range(200), executor=pool, clock=lambda: meter.total, path=path)
    options = {"path": path, "model": model_named_in(caught.value)}
    with pytest.raises(ValueError, match="Leave clock= out"):
        record(pytest.fail, range(200), clock=lambda: meter.total, **options)
    assert record(model, range(200), **options).cost is None
    assert sorted(model.calls) == list(range(200))
    with pytest.warns(DataWarning, match="For costs, name a new file"):
        assert record(stating, range(201), **options).cost is None
    with ThreadPoolExecutor(8) as pool:
        traces = record(stating, range(200), executor=pool, path=path.with_name("new.jsonl"))
    assert (traces.probe_cost == [1, 4, 20]).all()


def test_a_meter_in_a_context_variable_is_fine():
    spent = ContextVar("spent", default=0)

    async def steps(_):
        for price in 1, 4:
            await asyncio.sleep(0)
            spent.set(spent.get() + price)
            yield 0.5, 0

    assert (asyncio.run(arecord(steps, range(40), clock=spent.get)).cost == [1, 5]).all()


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


class Abort(BaseException):
    pass


@pytest.mark.parametrize(
    ("raised", "seen"),
    [(Abort, Abort), (SystemExit, SystemExit), (asyncio.CancelledError, RuntimeError)],
)
def test_no_task_ends_in_silence(raised, seen, path):
    async def steps(number):
        await asyncio.sleep(0)
        if number == 2:
            raise raised
        return counting(number)

    options = {"ids": range(9), "path": path, "concurrency": 4, "catch": Exception}
    with pytest.raises(seen) as caught:
        asyncio.run(arecord(steps, range(9), **options))
    assert "inputs[2]" in (caught.value.__cause__ or caught.value).__notes__[0]
    assert ids_in(path) >= {0, 1, 3}


def test_two_workers_that_abort_lose_no_other_result(path):
    started = threading.Barrier(3, timeout=20)

    def steps(number):
        started.wait()
        time.sleep(0.1 * number)
        if number < 2:
            raise Abort
        return counting(number)

    with ThreadPoolExecutor(3) as pool, pytest.raises(Abort):
        record(steps, range(3), ids=range(3), path=path, executor=pool)
    assert ids_in(path) == {2}


def test_a_timeout_around_a_yield_says_where_it_belongs(path):
    async def ask(number):
        await asyncio.sleep(3600 * (number == 3))
        return 0.5, 0

    async def around(number):
        async with asyncio.timeout(0.01 if number == 3 else None):
            yield partial(ask, number)

    async def inside(number):
        async with asyncio.timeout(0.01 if number == 3 else None):
            return await ask(number)

    with pytest.raises(ValueError, match="timeout around a yield"):
        asyncio.run(StoppingRule([0.5]).arun(around(3)))
    options = {"ids": range(6), "path": path, "model": "m", "catch": TimeoutError}
    with pytest.raises(ValueError, match="inside the probe"):
        asyncio.run(arecord(around, range(6), **options))
    assert ids_in(path) == {0, 1, 2, 4, 5}
    traces = asyncio.run(arecord(lambda n: [partial(inside, n)], range(6), **options))
    assert (len(traces), traces.n_failed) == (5, 1)


def test_a_callers_own_timeout_stays_a_timeout():
    async def serve():
        async with asyncio.timeout(0.01):
            await StoppingRule([0.5]).arun(Client(hanging={0}).steps(0))

    with pytest.raises(TimeoutError):
        asyncio.run(serve())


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
