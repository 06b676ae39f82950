"""Only what has changed is sent, rendered and compressed. The result must be what starting afresh would give."""

import gzip
import pickle
import random

import pytest
from prometheus_client import ProcessCollector

from exporter.gpu.collector import Snapshot
from exporter.gpu.nvml.messages import Changes, Measurement, Reply
from exporter.gpu.readings import Gpu, Reading
from exporter.metrics import own, text
from exporter.metrics.gpu import GpuMetrics
from exporter.web.body import Body
from tests.serving import Metrics

KEPT = ["compute_mode", "power.limit [W]", ("nvlink_errors_total", (("link", "0"), ("type", "crc")))]
LIVE = ["temperature.gpu", "power.draw [W]", "pstate", ("energy_joules_total", ())]


def histories(seed):
    """Yield the measurements of three GPUs whose values move, come and go, and which now and then fail."""
    chance = random.Random(seed)

    def moved(values, keys):
        values = dict(values)
        if chance.random() < 0.03:
            return dict.fromkeys(chance.sample(keys, len(keys) - chance.randint(0, 1)), 1)
        return values | {key: chance.randint(0, 3) for key in values if chance.random() < 0.05}

    def identity(index):
        return Gpu(f"u{index}", "", chance.choice(["", "", "needs a reset"]), {"name": "100%s"})

    now = [Measurement(identity(index), dict.fromkeys(KEPT, 1), dict.fromkeys(LIVE, 1)) for index in range(3)]
    for _ in range(300):
        now = [
            Measurement(
                identity(index) if chance.random() < 0.02 else each.gpu,
                moved(each.kept, KEPT) if chance.random() < 0.2 else each.kept,
                moved(each.live, LIVE),
            )
            for index, each in enumerate(now)
        ]
        yield now


def test_a_scrape_does_not_depend_on_the_earlier_ones():
    child, parent, renderer, body = Changes(), Changes(), GpuMetrics(), Body()
    for measurements in histories(0):
        gpus = parent.unpack(pickle.loads(pickle.dumps(child.pack(Reply(), measurements)))).gpus
        assert gpus == [each.whole() for each in measurements]
        snapshot = Snapshot(Reading("nvml", gpus))
        body = Body(b"# first\n", *renderer.parts(snapshot), reusing=body)
        expected = b"# first\n" + GpuMetrics().render(snapshot)
        assert sorted(gzip.decompress(body.gzip(b"")).splitlines()) == sorted(expected.splitlines())


def test_the_exporters_own_figures_are_under_the_right_names():
    renderer, scrapes = own.ActivityText(), {200: 7, 500: 3, 503: 5}
    renderer.render(dict.fromkeys(scrapes, 0), 0)
    filled = Metrics(renderer.render(scrapes, 2).decode())
    afresh = Metrics(text.render(own.activity(scrapes, 2)).decode())
    assert filled.samples == pytest.approx(afresh.samples, rel=0.2)
    theirs = {each.samples[0].name: each.samples[0].value for each in ProcessCollector(registry=None).collect()}
    assert {name: filled.one(name) for name in theirs} == pytest.approx(theirs, rel=0.2, abs=2)
    assert filled.one("process_start_time_seconds") == pytest.approx(theirs["process_start_time_seconds"], abs=5)
