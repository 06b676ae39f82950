"""The metric judges most signs only when their values change, and must never serve an old answer for that."""

import random
from dataclasses import replace

from exporter.gpu import health
from exporter.gpu.demo import h100, scenario
from exporter.gpu.demo.backend import DemoBackend
from exporter.gpu.readings import Options
from exporter.metrics import faults
from tests.serving import Metrics


class AnyValues(dict):
    """Has a value for most names that it is asked for, and notes each name."""

    def __init__(self, chance, asked):
        self._chance, self._asked, self._values = chance, asked, {}

    def get(self, name, default=None):
        self._asked.add(name)
        value = self._values.setdefault(name, self._chance.choice([None, 0, 0, 1, 2, 5]))
        return default if value is None else value

    def __getitem__(self, name):
        return self.get(name)

    def __contains__(self, name):
        return self.get(name) is not None


def test_the_steady_signs_read_the_listed_fields_and_nothing_else():
    chance, asked = random.Random(0), set()
    gpus = [h100.read(index, 4, 0, mig=False) for index in range(4)]
    for _ in range(200):
        made_up = [replace(gpu, fields=AnyValues(chance, asked), series=AnyValues(chance, asked)) for gpu in gpus]
        health.faults(made_up, faults.STEADY)
    assert asked == set(faults.STEADY_FIELDS)


def test_the_metric_follows_faults_that_come_and_go():
    metric, chance, seen = faults.Faults(), random.Random(0), set()
    for _ in range(100):
        kinds = chance.sample(sorted(scenario.GPU_FAULTS), chance.randrange(3))
        script = scenario.Scenario(
            gpus=8, faults=tuple(scenario.Fault(kind, gpu=chance.randrange(8)) for kind in kinds)
        )
        gpus = DemoBackend(script, Options()).read(0).gpus
        expected = {
            (gpu.uuid, finding.sign)
            for gpu, findings in zip(gpus, health.faults(gpus), strict=True)
            for finding in findings
            if not gpu.problem
        }
        served = Metrics(metric.render(gpus).decode()).all("gpu_fault")
        assert sorted((labels["uuid"], labels["fault"]) for labels, _ in served) == sorted(expected)
        seen |= {sign for _, sign in expected}
    assert {"uncorrectable_ecc", "power_limit_differs", "hotter"} <= seen
