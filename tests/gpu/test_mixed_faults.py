"""Several GPUs fail at once, each in its own way. Exactly the faulty ones must be down, and stay so."""

import contextlib
import random
import time

import pytest

from exporter.gpu.nvml.backend import NvmlBackend
from exporter.gpu.readings import Options
from tests.gpu.standin import uuid
from tests.serving import serve, until

CALLS = ("*", "nvmlDeviceGetPowerUsage", "nvmlDeviceGetFieldValues", "nvmlDeviceGetTemperature", "nvmlDeviceGetMigMode")


def mixed_faults(seed):
    """Return a script, and the GPUs that it takes down. A single failing call takes none down."""
    chance = random.Random(seed)
    gpus = chance.sample(range(8), 6)
    faulty = gpus[: chance.randint(2, 4)]
    script = [f"{chance.choice(('hang', 'crash', 'lock'))} {gpu} {chance.choice(CALLS)} 0" for gpu in faulty]
    script += [f"error {gpu} {chance.choice(CALLS[1:])} {chance.choice((10, 17, 999))}" for gpu in gpus[4:]]
    return script, set(faulty)


@pytest.fixture
def backend(nvml, monkeypatch):
    for name, value in nvml.env.items():
        monkeypatch.setenv(name, value)
    with contextlib.closing(NvmlBackend(Options(timeout=1.5))) as backend:
        until(lambda: down(backend) == set())
        yield backend


def down(backend):
    gpus = backend.read(time.monotonic() + 1.5).gpus
    return {index for index, gpu in enumerate(gpus) if gpu.problem} if gpus else None


@pytest.mark.parametrize("script", [("hang 1 * 0", "crash 5 * 0"), ("lock 1 * 0", "lock 5 * 0")], ids=" and ".join)
def test_two_faulty_gpus_cost_only_themselves(nvml, backend, script):
    nvml.script(*script)
    until(lambda: down(backend) == {1, 5})


def test_a_gpu_that_was_left_out_is_tried_again_in_a_process_of_its_own(nvml, backend):
    nvml.script("crash 2 * 0", "crash 5 * 0")
    until(lambda: down(backend) == {2, 5})
    serving = backend._child
    nvml.script("crash 2 * 0")
    backend._retry_at = 0
    until(lambda: down(backend) == {2})
    assert backend._child is serving


def test_no_child_is_started_beside_two_that_will_not_die(nvml, backend, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("exporter.process.gone", lambda child: False)
        nvml.take_calls()
        nvml.script(*(f"crash {gpu} * 0" for gpu in range(4)))
        until(lambda: down(backend) is None and backend._children.count_stuck() == 2)
        assert down(backend) is None
        assert nvml.take_calls().count("nvmlInitWithFlags") == 1
    until(lambda: down(backend) == {0, 1, 2, 3})


@pytest.mark.lab
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 24))])
def test_within_30_seconds_exactly_the_faulty_gpus_are_down(nvml, seed):
    """This has the default time-out. With an odd seed, the faults are there from the start."""
    script, faulty = mixed_faults(seed)
    expected = {uuid(index) for index in range(8) if index not in faulty}

    def up():
        return {gpu for gpu, value in exporter.scrape().by("uuid", "gpu_up").items() if value}

    nvml.script(*(script if seed % 2 else ()))
    with serve("--collect.backend=nvml", env=nvml.env) as exporter:
        if not seed % 2:
            until(lambda: len(up()) == 8)
            nvml.script(*script)
        began = time.monotonic()
        until(lambda: up() == expected)
        settled = time.monotonic() - began
        print(f"{settled:.1f} s for {script}")
        assert [up(), up()] == [expected, expected]
    assert settled < 30
