"""The nvml backend, through the real binding and the compiled stand-in."""

import contextlib
import shutil
import time

import pytest

from exporter.gpu.collector import Snapshot
from exporter.gpu.demo import h100
from exporter.gpu.nvml.backend import NvmlBackend
from exporter.gpu.readings import Options, Reading
from exporter.web import page
from tests.gpu import standin
from tests.gpu.standin import bus_id, uuid
from tests.lab.cache import PROJECT
from tests.serving import serve, until

NVML = "--collect.backend=nvml"
ALL = [uuid(index) for index in range(8)]


def answering(metrics):
    return list(metrics.by("uuid", "temperature_gpu"))


def healthy(metrics):
    return metrics.one("last_collect_success") == 1


def assert_only_down(metrics, index):
    assert answering(metrics) == ALL[:index] + ALL[index + 1 :]
    assert sorted(metrics.values("gpu_up")) == [0] + [1] * 7
    assert metrics.one("last_collect_success") == 0


def test_exec_and_nvml_agree_on_the_same_gpus(nvml, tmp_path):
    smi = standin.Smi(tmp_path, standin.h100s(8))
    smi.set(processes=[f"GPU-{uuid(2)}, 5101, /usr/bin/python3, 1024 MiB"])
    nvml.script("set 2 processes 1")
    with serve(NVML, "--collect.compute-apps", env=nvml.env) as a, serve(smi.flag, "--collect.compute-apps") as b:
        from_nvml, from_exec = a.scrape().samples, b.scrape().samples

    def fields(samples, *leaving_out):
        unlike = ("last_collect_duration", "last_collect_success_timestamp", *leaving_out)
        return {k: v for k, v in samples.items() if k[0].startswith("nvidia_smi_") and not k[0][11:].startswith(unlike)}

    extras = ("nvml_return_code", "energy", "nvlink_", "pcie_replays", "pcie_throughput", "sm_", "tensor_", "dram_")
    assert fields(from_nvml, "memory_unrepairable", *extras) == fields(from_exec, "command_exit_code")
    assert len(fields(from_exec)) > 8 * 130


def test_what_only_nvml_has(nvml):
    with serve(NVML, "--collect.pcie-throughput", env=nvml.env) as exporter:
        first, second = exporter.scrape(), exporter.scrape()
    gpu = {"uuid": uuid(0)}
    assert 0 < first.one("energy_joules_total", **gpu) < second.one("energy_joules_total", **gpu)
    assert "# TYPE nvidia_smi_energy_joules_total counter" in first.text
    assert "# TYPE nvidia_smi_ecc_errors_corrected_volatile_total gauge" in first.text
    assert second.one("pcie_throughput_tx_bytes_per_second", **gpu) == 350_000
    assert second.one("pcie_throughput_rx_bytes_per_second", **gpu) == 900_000
    assert first.one("pcie_replays_total", **gpu) == 6
    assert first.one("nvlink_errors_total", link="17", type="replay", **gpu) == 17


def test_static_and_unsupported_values_are_asked_for_once(nvml):
    with serve(NVML, env=nvml.env) as exporter:
        exporter.scrape_until(healthy)
        first = nvml.take_calls()
        time.sleep(0.15)  # long enough for GPM to be sampled too
        exporter.scrape()
        later = nvml.take_calls()
    for function in ("nvmlDeviceGetFanSpeed", "nvmlDeviceGetSerial", "nvmlDeviceGetMaxPcieLinkWidth"):
        assert (first.count(function), later.count(function)) == (8, 0)
    assert later.count("nvmlDeviceGetFieldValues") == later.count("nvmlGpmMetricsGet") == 8
    assert len(later) <= 220


def test_excluded_fields_are_not_asked_for(nvml):
    flags = (
        "--query-field-names=clocks.gr,clocks_throttle_reasons.active,memory.used",
        "--query-field-names-exclude=uuid",
    )
    with serve(NVML, *flags, env=nvml.env) as exporter:
        metrics = exporter.scrape()
    assert metrics.values("clocks_current_graphics_clock_hz") == [1965e6] * 8
    assert metrics.values("clocks_event_reasons_active") == [0x48] * 8
    assert len(metrics.values("memory_used_bytes")) == len(metrics.values("gpu_info")) == 8
    assert not metrics.values("memory_free_bytes")
    assert "nvmlDeviceGetTemperature" not in nvml.take_calls()


def test_a_hung_gpu_costs_only_itself_and_is_waited_for_once(nvml):
    with serve(NVML, "--collect.timeout=5m", env=nvml.env) as exporter:
        exporter.scrape_until(healthy)
        nvml.script("hang 3 nvmlDeviceGetPowerUsage 0")
        metrics = exporter.scrape(timeout=3)
        assert_only_down(metrics, 3)
        assert metrics.one("gpu_up", uuid=uuid(3), pci_bus_id=bus_id(3)) == 0
        assert metrics.one("nvml_return_code") == -1

        nvml.take_calls()
        for _ in range(3):
            metrics = exporter.scrape(timeout=3)
            assert_only_down(metrics, 3)
            assert metrics.one("last_collect_duration_seconds") < 2
        assert nvml.take_calls().count("nvmlDeviceGetPowerUsage") == 3 * 7
        assert len(exporter.children()) == 1

        nvml.script()
        assert answering(exporter.scrape_until(healthy)) == ALL


def test_a_gpu_that_hangs_from_the_start_is_counted(nvml):
    nvml.script("hang 0 * 0")
    with serve(NVML, "--collect.timeout=3s", env=nvml.env) as exporter:
        metrics = exporter.scrape_until(answering)
    assert_only_down(metrics, 0)
    assert metrics.one("gpu_up", uuid="index-0") == 0


def test_a_hang_that_holds_the_librarys_lock_is_left_behind(nvml):
    with serve(NVML, "--collect.timeout=2s", env=nvml.env) as exporter:
        exporter.scrape_until(healthy)
        nvml.script("lock 4 nvmlDeviceGetPowerUsage 0")
        assert_only_down(exporter.scrape_until(lambda metrics: len(answering(metrics)) == 7), 4)
        nvml.script()
        exporter.scrape_until(healthy)
        assert len(exporter.children()) == 1


def test_a_hung_init_is_abandoned_without_children_piling_up(nvml):
    nvml.script("hang -1 nvmlInitWithFlags 0")
    with serve(NVML, "--collect.timeout=500ms", env=nvml.env) as exporter:
        seen = set()
        while len(seen) < 2:
            metrics = exporter.scrape()
            assert (metrics.one("last_collect_success"), metrics.one("nvml_return_code")) == (0, -1)
            assert "Healthy" in exporter.get("/-/healthy")
            children = exporter.children()
            assert len(children) <= 2
            seen |= {child.pid for child in children}
        nvml.script()
        exporter.scrape_until(healthy)


def test_a_start_that_outlasts_a_collection_is_not_begun_again(nvml):
    nvml.script("hang -1 nvmlInitWithFlags 0")
    with serve(NVML, "--collect.timeout=2s", env=nvml.env) as exporter:
        assert not healthy(exporter.scrape())
        time.sleep(0.5)
        nvml.script()
        exporter.scrape_until(healthy)
    assert nvml.take_calls().count("nvmlInitWithFlags") == 1


@pytest.fixture
def backend(nvml, monkeypatch):
    """In this process, so that a test can skip the waiting."""
    for name, value in nvml.env.items():
        monkeypatch.setenv(name, value)
    with contextlib.closing(NvmlBackend(Options(timeout=30))) as backend:
        yield backend


def problems(backend, seconds=30):
    return [bool(gpu.problem) for gpu in backend.read(time.monotonic() + seconds).gpus]


def test_a_child_that_serves_seven_gpus_is_kept_while_the_eighth_hangs(nvml, backend):
    assert problems(backend) == [False] * 8
    nvml.script("hang 7 * 0", "hang -1 nvmlInitWithFlags 0")
    until(lambda: problems(backend, 1) == [False] * 7 + [True])
    backend._retry_at = 0
    assert problems(backend, 1) != [False] * 8
    until(lambda: problems(backend, 1) == [False] * 7 + [True], timeout=20)
    assert nvml.take_calls().count("nvmlInitWithFlags") == 1


def test_gpus_that_are_still_being_opened_are_not_taken_for_a_deadlock(nvml, backend, monkeypatch):
    monkeypatch.setattr("exporter.gpu.nvml.backend._TIME_TO_SHOW_A_LOCK", 0.02)
    nvml.script("hang -1 nvmlDeviceGetHandleByIndex_v2 0")
    until(lambda: problems(backend, 0.5) == [True] * 8)
    nvml.script("hang -1 nvmlDeviceGetUUID 0")
    until(lambda: "nvmlDeviceGetUUID" in nvml.take_calls())
    backend._calls.gather({None: backend._look_for_a_lock}, time.monotonic() + 30)
    nvml.script()
    until(lambda: problems(backend) == [False] * 8, timeout=20)
    assert "nvmlInitWithFlags" not in nvml.take_calls()


def test_a_gpu_that_takes_a_crashing_ones_index_is_read(nvml, backend):
    nvml.script("crash 5 nvmlDeviceGetTemperature 0")
    assert problems(backend) == [index == 5 for index in range(8)]
    nvml.script("set -1 gpus 7")
    assert problems(backend) == [False] * 7


def test_an_answer_that_the_binding_cannot_decode_costs_only_its_gpu(nvml, backend):
    nvml.script("set 2 garbled 1")
    assert problems(backend) == [index == 2 for index in range(8)]


def test_a_short_field_list_still_shows_a_failing_gpu_and_a_typing_error(nvml):
    with serve(NVML, "--query-field-names=memory.used,pci.bus,gpu_name,memory.usd", env=nvml.env) as exporter:
        exporter.scrape_until(healthy)
        nvml.script("error 2 * 999")
        assert exporter.scrape().by("uuid", "gpu_up") == {gpu: gpu != uuid(2) for gpu in ALL}
        assert exporter.log.count("fields=memory.usd\n") == 1


def test_a_crash_costs_only_the_gpu_that_caused_it(nvml):
    with serve(NVML, "--collect.timeout=20s", env=nvml.env) as exporter:
        exporter.scrape_until(healthy)
        nvml.script("crash 5 nvmlDeviceGetTemperature 0")
        assert_only_down(exporter.scrape(), 5)
        assert_only_down(exporter.scrape(), 5)
        assert f"GPU {bus_id(5)} crashed the NVML library" in exporter.log


def test_a_child_that_is_killed_is_replaced_within_the_scrape(nvml):
    with serve(NVML, env=nvml.env) as exporter:
        exporter.scrape_until(healthy)
        (child,) = exporter.children()
        child.kill()
        assert healthy(exporter.scrape())


@pytest.mark.parametrize("code", [15, 999])
def test_a_lost_gpu_is_down_and_serves_nothing_stale(nvml, code):
    with serve(NVML, "--collect.compute-apps", env=nvml.env) as exporter:
        exporter.scrape_until(healthy)
        nvml.script(f"error 2 * {code}")
        for metrics in (exporter.scrape(), exporter.scrape()):
            assert_only_down(metrics, 2)
            assert metrics.one("nvml_return_code") == code
            assert metrics.one("compute_apps_last_collect_success") == 0
            assert [name for name, labels in metrics.samples if ("uuid", uuid(2)) in labels] == ["nvidia_smi_gpu_up"]
        nvml.script()
        assert healthy(exporter.scrape())


def test_a_gpu_that_needs_a_reset_still_says_so(nvml):
    nvml.script("error 1 nvmlDeviceGetTemperature 16", "set 1 recovery 1", "set 6 recovery 42")
    with serve(NVML, env=nvml.env) as exporter:
        metrics = exporter.scrape()
    assert_only_down(metrics, 1)
    assert metrics.values("gpu_recovery_action") == [0, 1, 0, 0, 0, 0, 42, 0]


def test_a_gpu_that_leaves_the_list_is_down(nvml):
    with serve(NVML, env=nvml.env) as exporter:
        exporter.scrape_until(healthy)
        nvml.script("set -1 gpus 7")
        metrics = exporter.scrape()
    assert_only_down(metrics, 7)
    assert metrics.one("gpu_up", uuid=uuid(7)) == 0


def test_one_failing_call_costs_only_its_value(nvml):
    nvml.script("error 1 nvmlDeviceGetPowerUsage 999")
    with serve(NVML, env=nvml.env) as exporter:
        metrics = exporter.scrape()
        assert (len(metrics.values("power_draw_watts")), healthy(metrics)) == (7, True)
        nvml.script()
        assert len(exporter.scrape().values("power_draw_watts")) == 8


def test_an_operating_system_error_costs_the_gpu_only_if_every_call_has_it(nvml, backend):
    nvml.script("error 1 nvmlDeviceGetPowerUsage 17", "error 2 nvmlDeviceGetFieldValues 17", "error 3 * 17")
    gpus = backend.read(time.monotonic() + 30).gpus
    assert [bool(gpu.problem) for gpu in gpus] == [index == 3 for index in range(8)]
    assert ["power.draw [W]" in gpu.fields for gpu in gpus[:3]] == [True, False, True]
    nvml.script()
    gpus = backend.read(time.monotonic() + 30).gpus
    assert all(gpu.series["nvlink_up", (("link", "0"),)] for gpu in gpus)


def test_a_gpu_whose_signs_of_a_fault_vanish_stays_up_but_fails_the_collection(nvml):
    nvml.script("set 1 recovery 1")
    with serve(NVML, env=nvml.env) as exporter:
        assert exporter.scrape().values("gpu_fault", fault="reset_requested") == [1]
        nvml.script("set 1 recovery 1", "error 1 nvmlDeviceGetFieldValues 999")
        metrics = exporter.scrape()
        assert (metrics.values("gpu_fault", fault="reset_requested"), metrics.values("gpu_up")) == ([], [1] * 8)
        assert (metrics.one("last_collect_success"), metrics.one("nvml_return_code")) == (0, 999)
        assert "no longer reports its memory errors" in exporter.log
        nvml.script("set 1 recovery 1")
        metrics = exporter.scrape()
        assert (metrics.values("gpu_fault", fault="reset_requested"), metrics.one("last_collect_success")) == ([1], 1)


def test_the_page_calls_no_gpu_healthy_after_an_incomplete_reading():
    gpus = [h100.read(0, 1, 0, mig=False)]
    for error, word in (("", "healthy"), ("a call failed", "no fault seen")):
        html = page.render(Snapshot(Reading("nvml", gpus, error=error)), None, "/metrics", simulated=False)
        assert [each for each in ("healthy", "no fault seen") if f">{each}<" in html] == [word]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_slow_value_that_fails_once_is_back_at_the_next_collection(nvml, backend, from_the_start):
    if not from_the_start:
        assert problems(backend) == [False] * 8
    for error in (["error 1 nvmlDeviceGetPersistenceMode 999"], []):
        nvml.script("set 1 corrected 1", *error)  # a new error has the slow values read at once
        assert ("persistence_mode" in backend.read(time.monotonic() + 30).gpus[1].fields) == (not error)


def test_a_slow_value_that_keeps_failing_is_soon_asked_for_as_seldom_as_before(nvml, backend):
    nvml.script("set -1 gpus 1", "error 0 nvmlDeviceValidateInforom 999")
    for _ in range(8):
        assert problems(backend) == [False]
    assert nvml.take_calls().count("nvmlDeviceValidateInforom") == 4


def test_a_batched_field_that_begins_to_fail_is_not_served_from_memory(nvml, backend):
    for failing in (0, 1, 0):
        nvml.script(f"set 0 no_memory_sensor {failing}")
        gpu = backend.read(time.monotonic() + 30).gpus[0]
        assert (gpu.problem, gpu.fields.get("temperature.memory")) == ("", None if failing else 54)


def test_the_slowdown_counters_are_found_under_each_drivers_ids(nvml, backend):
    header = "clocks_event_reasons_counters.hw_thermal_slowdown [us]"
    for branch, release, seconds in ((570, 172, None), (575, 57, 2.5), (580, 65, 2.5), (580, 82, 2.5)):
        nvml.script("set -1 gpus 1", f"set -1 branch {branch}", f"set -1 release {release}")
        (gpu,) = backend.read(time.monotonic() + 30).gpus
        assert (gpu.info["driver_version"], gpu.fields.get(header)) == (f"{branch}.{release}.01", seconds)


def test_slow_values_are_kept_until_a_sign_of_trouble_changes(nvml, backend):
    crc = ("nvlink_errors_total", (("link", "0"), ("type", "crc")))
    assert problems(backend) == [False] * 8
    nvml.script("set -1 crc 5", "set 1 corrected 3", "set -1 temperature 70")
    quiet, troubled = backend.read(time.monotonic() + 30).gpus[:2]
    assert (quiet.series[crc], quiet.fields["temperature.gpu"]) == (0, 70)
    assert (troubled.series[crc], troubled.fields["ecc.errors.corrected.volatile.dram"]) == (5, 13)


def test_a_library_without_newer_functions_falls_back(tmp_path):
    missing = ("nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetFieldValues", "nvmlDeviceGetMarginTemperature")
    nvml = standin.Nvml(
        standin.build(tmp_path, without=(*missing, "nvmlGpmSampleAlloc", "nvmlEventSetCreate")), tmp_path
    )
    nvml.script("set -1 branch 525", "set -1 fabric_version 2")
    with serve(NVML, env=nvml.env) as exporter:
        metrics = exporter.scrape()
    assert healthy(metrics)
    assert metrics.values("memory_used_bytes") == [20296 << 20] * 8
    assert metrics.values("remapped_rows_pending") == metrics.values("clocks_throttle_reasons_hw_slowdown") == [1] * 8
    assert metrics.values("fabric_health_bandwidth") == [0] * 8
    for absent in ("memory_reserved_bytes", "temperature_gpu_tlimit", "fabric_health_summary"):
        assert not metrics.values(absent)


def test_a_version_mismatch_is_reported_until_it_is_mended(nvml):
    nvml.script("error -1 nvmlInitWithFlags 18")
    with serve(NVML, env=nvml.env) as exporter:
        metrics = exporter.scrape()
        assert (metrics.one("nvml_return_code"), metrics.one("failed_scrapes_total")) == (18, 1)
        assert not metrics.values("last_collect_success_timestamp_seconds")
        assert "version mismatch" in exporter.log
        nvml.script()
        assert healthy(exporter.scrape())


def test_a_driver_change_starts_a_new_process(library, tmp_path):
    own = tmp_path / library.name
    shutil.copy(library, own)
    nvml = standin.Nvml(own, tmp_path)
    with serve(NVML, env=nvml.env) as exporter:
        exporter.scrape_until(healthy)
        first = exporter.children()
        nvml.script("set -1 branch 595")
        assert len(exporter.scrape().values("gpu_info", driver_version="595.48.01")) == 8
        assert (second := exporter.children()) != first

        shutil.copy(library, tmp_path / "upgrade").replace(own)
        assert healthy(exporter.scrape())
        assert exporter.children() != second


def test_the_migration_guide_lists_what_differs_from_the_predecessors_nvml_backend(nvml):
    nvml.script("set 1 fabric_state 2")
    with serve(NVML, env=nvml.env) as exporter:
        metrics = exporter.scrape()
    capped = metrics.one("clocks_event_reasons_counters_sw_power_cap_seconds", uuid=uuid(0))
    assert capped == pytest.approx(5_459_682_741_999e-9)  # the library counts nanoseconds
    assert list(metrics.by("uuid", "fabric_clique_id")) == ALL[:1] + ALL[2:]
    guide = (PROJECT / "docs/migration.md").read_text()
    assert "clocks_event_reasons_counters_" in guide and "fabric_clique_id" in guide
    for absent in ("platform_gpu_fabric_guid", "process_network_"):
        assert absent in guide and absent not in metrics.text


def test_fabric_health(nvml):
    nvml.script(
        *("set 1 fabric_state 2", "set 2 fabric_status 23", "set 3 fabric_state 0"),
        *("set 4 fabric_mask 0x499", "set 4 fabric_summary 2"),
    )
    with serve(NVML, env=nvml.env) as exporter:
        metrics = exporter.scrape()
    state, status = (metrics.by("uuid", f"fabric_{name}") for name in ("state", "status"))
    assert [(state.get(gpu), status.get(gpu)) for gpu in ALL[:4]] == [(3, 0), (2, None), (3, 23), (None, None)]
    names = ("summary", "bandwidth", "route_recovery_in_progress", "route_unhealthy", "incorrect_configuration")
    assert [metrics.one(f"fabric_health_{name}", uuid=uuid(0)) for name in names] == [1, 0, 0, 0, 0]
    assert [metrics.one(f"fabric_health_{name}", uuid=uuid(4)) for name in names] == [2, 1, 0, 1, 4]


def test_xids_are_heard_before_the_first_scrape_and_outlive_the_driver(nvml):
    with serve(NVML, env=nvml.env) as exporter:
        until(lambda: "nvmlDeviceRegisterEvents" in nvml.take_calls())
        nvml.script("set 2 xids 3")
        metrics = exporter.scrape_until(lambda metrics: metrics.values("xid_errors_total") == [3])
        assert metrics.one("xid_last_timestamp_seconds", uuid=uuid(2), xid="79") == pytest.approx(time.time(), abs=100)
        nvml.script("error -1 * 9")
        metrics = exporter.scrape()
    assert (metrics.values("gpu_up"), metrics.values("xid_errors_total")) == ([0] * 8, [3])


def test_mig_instances_come_and_go(nvml):
    nvml.script("set 7 mig 3", "set 7 processes 2")
    gpu = {"uuid": uuid(7)}
    with serve(NVML, "--collect.compute-apps", "--collect.compute-apps-mig", env=nvml.env) as exporter:
        metrics = exporter.scrape_until(lambda metrics: metrics.values("mig_sm_activity_ratio"))
        assert metrics.by("profile", "mig_info", gpu_instance_id="2") == {"1c.3g.40gb": 1, "2c.3g.40gb": 1}
        assert metrics.one("mig_info", mig_uuid="00000008-aaaa-4bbb-8ccc-000000000003", compute_instance_id="0", **gpu)
        assert metrics.by("gpu_instance_id", "mig_memory_total_bytes") == {"2": 40192 << 20, "9": 9984 << 20}
        assert metrics.by("gpu_instance_id", "mig_tensor_activity_ratio") == {"2": 0.05, "9": 0.05}
        assert metrics.values("mig_pcie_throughput_rx_bytes_per_second") == [21 << 20] * 2
        assert metrics.by("pid", "compute_app_used_memory_bytes", gpu_instance_id="9") == {"5101": 1 << 30}
        assert metrics.one("compute_app_info", process_name='a "b", c\ufffd', compute_instance_id="0") == 1
        assert not metrics.values("utilization_gpu_ratio", **gpu)

        nvml.script()
        metrics = exporter.scrape()
    assert not metrics.values("mig_info")
    assert metrics.one("utilization_gpu_ratio", **gpu) == 0.87
    assert metrics.one("remapped_rows_pending", **gpu) == 1


def test_a_link_that_goes_down_shows_and_one_that_sleeps_does_not(nvml):
    with serve(NVML, env=nvml.env) as exporter:
        assert exporter.scrape().values("nvlink_up") == [1] * 8 * 18
        nvml.script("set 2 link5 0", "set 3 link5 2")
        down = [labels for labels, up in exporter.scrape().all("nvlink_up") if not up]
    assert down == [{"uuid": uuid(2), "link": "5"}]


def test_totals_can_replace_the_series_of_each_link(nvml):
    nvml.script("set 2 link5 0")
    with serve(NVML, "--no-collect.nvlink-per-link", env=nvml.env) as exporter:
        metrics = exporter.scrape_until(healthy)
    assert 'link="' not in metrics.text
    assert metrics.values("nvlinks") == [18] * 8
    assert metrics.values("nvlinks_up") == [18, 18, 17, 18, 18, 18, 18, 18]
    assert metrics.by("type", "nvlink_errors_total", uuid=uuid(0)) == {"replay": 153, "recovery": 0, "crc": 0}
    assert metrics.by("uuid", "gpu_fault", fault="nvlink_missing") == {uuid(2): 1}


def test_activity_needs_two_samples_far_enough_apart(nvml):
    nvml.script("error -1 nvmlInitWithFlags 9")
    with serve(NVML, env=nvml.env) as exporter:
        exporter.scrape()
        nvml.script("error 1 nvmlGpmSampleGet 3", "set -1 gpm_without 3")
        assert not exporter.scrape().values("sm_activity_ratio")
        time.sleep(0.15)
        nvml.take_calls()
        for metrics in [exporter.scrape() for _ in range(5)]:  # the stand-in refuses a window of under 100 ms
            assert metrics.by("uuid", "sm_activity_ratio") == {gpu: 0.02 for gpu in ALL if gpu != uuid(1)}
    assert metrics.values("tensor_activity_ratio") == [0.05] * 7
    assert metrics.values("dram_activity_ratio") == [0.1] * 7
    assert metrics.values("pcie_throughput_tx_bytes_per_second") == [20 << 20] * 7
    assert metrics.values("nvlink_throughput_rx_bytes_per_second") == [60 << 20] * 7
    assert not metrics.values("sm_occupancy_ratio")
    calls = nvml.take_calls()
    assert calls.count("nvmlGpmSampleGet") == calls.count("nvmlGpmMetricsGet")
    assert "nvmlDeviceGetPcieThroughput" not in calls


def test_auto_takes_nvml_then_exec_and_keeps_trying(nvml, smi):
    nvml.script("error -1 nvmlInitWithFlags 9")
    absent = {"--query-gpu": ["NVIDIA-SMI has failed", 9]}
    smi.set(say=absent)
    with serve(env=nvml.env | {"PATH": str(smi.path.parent)}) as exporter:
        assert exporter.scrape().one("nvml_return_code") == 9
        smi.set()
        metrics = exporter.scrape()
        assert (metrics.one("command_exit_code"), len(answering(metrics))) == (0, 4)
        smi.set(say=absent)
        nvml.script()
        assert answering(exporter.scrape_until(healthy)) == ALL


def test_sigterm_ends_it_cleanly_while_a_call_hangs(nvml):
    with serve(NVML, "--collect.interval=100ms", "--collect.timeout=0", env=nvml.env) as exporter:
        exporter.scrape_until(healthy)
        (child,) = exporter.children()
        nvml.script("hang -1 * 0")
        time.sleep(0.3)
        exporter.process.terminate()
        assert exporter.process.wait(30) == 0
        assert not child.is_running()
        assert "Traceback" not in exporter.log
