"""The exec backend, with a stand-in nvidia-smi that prints what operators have reported."""

import sys
from pathlib import Path

import pytest

from tests.gpu import standin
from tests.gpu.standin import bus_id, uuid
from tests.serving import serve

CASES = Path(__file__).with_name("cases")
ALL = [uuid(index) for index in range(4)]


def case(name):
    return (CASES / name).read_text()


def scrape_saying(smi, text, code=0, *flags):
    smi.set(say={"--query-gpu": [text, code]})
    with serve(smi.flag, *flags) as exporter:
        return exporter.scrape()


def answering(metrics):
    return list(metrics.by("uuid", "temperature_gpu"))


def csv(gpus):
    return [", ".join(gpus[0]), *(", ".join(gpu.values()) for gpu in gpus)]


def test_fields_are_discovered_once_while_all_is_well(smi):
    with serve(smi.flag) as exporter:
        exporter.scrape()
        metrics = exporter.scrape()
        calls = [call.split("=")[0] for call in smi.take_calls() if call not in ("nvlink -s", "-q")]
        assert calls == ["--help-query-gpu", "--version", "--query-gpu", "--query-gpu"]
    assert metrics.one("gpu_info", uuid=uuid(1), cuda_version="13.1", driver_model_current="[N/A]", index="1") == 1
    assert "# HELP nvidia_smi_power_draw_watts power.draw [W]\n" in metrics.text
    assert not metrics.values("name") and not metrics.values("serial")


def test_fields_are_discovered_again_after_a_driver_change_and_after_a_failure(smi):
    with serve(smi.flag) as exporter:
        exporter.scrape()
        for gpu in smi.gpus:
            gpu |= {"driver_version": "595.71.05", "new.field [W]": "5.00 W"}
        smi.set()
        assert exporter.scrape().values("new_field_watts") == [5] * 4

        smi.set(say={"--": [case("mismatch.txt"), 18]})
        assert exporter.scrape().values("gpu_up") == [0] * 4
        for gpu in smi.gpus:
            gpu["newer.field"] = "6"
        smi.set()
        assert exporter.scrape().values("newer_field") == [6] * 4


def test_include_and_exclude_lists(smi):
    include = "--query-field-names=power.draw, power.draw,power.limit,memory.used,no.such.field"
    with serve(smi.flag, include, "--query-field-names-exclude=*.limit,uuid,pci.*") as exporter:
        metrics = exporter.scrape()
        assert "no.such.field" in exporter.log
    asked = smi.take_calls()[-1].split()[0].removeprefix("--query-gpu=").split(",")
    assert asked[:3] == ["power.draw", "memory.used", "uuid"]
    assert "pci.bus_id" in asked
    assert metrics.values("power_draw_watts") == [631.96] * 4


def test_a_wrapper_with_quoted_words_is_run_without_a_shell(smi, tmp_path):
    wrapper = tmp_path / "my wrapper"
    wrapper.write_text('#!/bin/sh\ntest "$1" = \'a; $b\' || exit 1\nshift; echo "Welcome to node-a"; exec "$@"\n')
    wrapper.chmod(0o755)
    with serve(f"--nvidia-smi-command='{wrapper}' 'a; $b' {smi.path}", "--collect.compute-apps") as exporter:
        metrics = exporter.scrape()
    assert answering(metrics) == ALL
    assert metrics.one("last_collect_success") == metrics.one("compute_apps_last_collect_success") == 1


def test_a_wrapper_that_allows_only_queries_gets_a_built_in_list(smi):
    smi.set(say={"--help": ["not allowed", 1], "--version": ["not allowed", 1], "-q": ["not allowed", 1]})
    with serve(smi.flag) as exporter:
        for _ in range(5):
            assert answering(exporter.scrape()) == ALL
    assert smi.take_calls().count("--help-query-gpu") == 3


def test_driver_535(smi):
    """As Debian's nvidia-smi 535 prints them: no --version, remapped rows apart, and prefixed fabric cells."""
    smi.gpus[:] = [{header: cell for header, cell in smi.gpus[0].items() if not header.startswith("remapped")}]
    smi.gpus[0] |= {"fabric.state": "state  Completed", "fabric.status": "status Success"}
    rows = f"gpu_uuid, remapped_rows.correctable, remapped_rows.pending\nGPU-{uuid(0)}, 3, 1"
    smi.set(
        say={
            "--version": ["ERROR: Option --version is not recognized. Please run 'nvidia-smi -h'.", 255],
            "-q": ["Driver Version                            : 535.261.03\nCUDA Version           : 12.2", 0],
            "--query-remapped-rows": [rows, 0],
        }
    )
    with serve(smi.flag) as exporter:
        metrics = exporter.scrape()
    assert metrics.one("gpu_info", cuda_version="12.2") == 1
    assert (metrics.one("remapped_rows_correctable"), metrics.one("remapped_rows_pending")) == (3, 1)
    assert (metrics.one("fabric_state"), metrics.one("fabric_status")) == (3, 0)


def test_a_process_name_can_neither_hide_its_process_nor_make_up_another(smi):
    first, second = (gpu["uuid"] for gpu in smi.gpus[:2])
    honest = [f"{first}, 7, two\nlines, 100 MiB", f"{second}, 9, worker, 300 MiB"]
    smi.set(processes=honest)
    with serve(smi.flag, "--collect.compute-apps") as exporter:
        exporter.scrape()
        assert exporter.scrape().by("process_name", "compute_app_info") == {"two\nlines": 1, "worker": 1}
        assert sum("=gpu_uuid,pid,used" in call for call in smi.take_calls()) == 1

        smi.set(processes=[*honest, f"{first}, 8, x, 1 MiB\n{second}, 666, forged, 200 MiB"])
        metrics = exporter.scrape()
        assert metrics.by("pid", "compute_app_used_memory_bytes") == {"7": 100 << 20, "8": 200 << 20, "9": 300 << 20}
        assert metrics.values("compute_apps")[:2] == [2, 1]

        smi.set(processes=honest[::-1], say={"--query-compute-apps=gpu_uuid,pid,used": ["sudo: not allowed", 1]})
        assert exporter.scrape().values("compute_apps")[:2] == [1, 1]


def test_processes(smi):
    smi.gpus[0]["uuid"] = "GPU-00000001-aaaa-4bbb-8ccc-000000000001"
    smi.set(say={"--query-compute-apps": [case("compute-apps-comma.csv") + "what is this\n", 0]})
    with serve(smi.flag, "--collect.compute-apps") as exporter:
        metrics = exporter.scrape()
        assert metrics.by("process_name", "compute_app_info") == {"/opt/app --shards=1, 2": 1, "worker": 1}
        assert metrics.by("pid", "compute_app_used_memory_bytes") == {"5101": 1 << 30}
        assert metrics.values("compute_apps") == [2, 0, 0, 0]

        smi.set(say={"--query-compute-apps": ["", 255]})
        metrics = exporter.scrape()
    assert (metrics.values("compute_apps"), metrics.one("compute_apps_last_collect_success")) == ([], 0)
    assert metrics.one("last_collect_success") == 1


@pytest.mark.parametrize("known_before", [True, False])
def test_a_lost_gpu_costs_only_itself(tmp_path, known_before):
    smi = standin.Smi(tmp_path, standin.h100s(10))
    with serve(smi.flag, "--collect.compute-apps", "--collect.timeout=1m", "--web.write-timeout=0") as exporter:
        if known_before:
            exporter.scrape()
        smi.set(lost=[1])
        metrics = exporter.scrape()
    assert answering(metrics) == list(metrics.by("uuid", "compute_apps")) == [uuid(i) for i in range(10) if i != 1]
    down = [labels for labels, up in metrics.all("gpu_up") if not up]
    assert down == [{"uuid": uuid(1) if known_before else "", "pci_bus_id": bus_id(1)}]
    assert (metrics.one("last_collect_success"), metrics.one("command_exit_code")) == (0, 15)


@pytest.mark.parametrize("known_before", [True, False])
def test_a_hung_gpu_costs_only_itself_and_is_waited_for_once(smi, known_before):
    with serve(smi.flag, "--collect.timeout=4s") as exporter:
        if known_before:
            exporter.scrape()
        smi.set(hung=[3])
        scrapes = [exporter.scrape() for _ in range(4)]
        assert len(exporter.children()) <= 2
        for metrics in scrapes:
            assert answering(metrics) == ALL[:3]
            assert (metrics.values("gpu_up"), metrics.one("command_exit_code")) == ([1, 1, 1, 0], -1)
        assert scrapes[-1].one("last_collect_duration_seconds") < scrapes[0].one("last_collect_duration_seconds") / 2

        smi.set()
        assert answering(exporter.scrape_until(lambda metrics: metrics.one("last_collect_success"))) == ALL


def test_a_slow_nvidia_smi_is_not_a_broken_one(smi, tmp_path):
    slow = tmp_path / "slow"
    slow.write_text(f'#!/bin/sh\ncase "$1" in --query*) sleep 3;; esac\nexec {smi.path} "$@"\n')
    slow.chmod(0o755)
    with serve(f"--nvidia-smi-command={slow}", "--collect.timeout=5s") as exporter:
        assert exporter.scrape().one("last_collect_success") == 1


@pytest.mark.parametrize("name", ["lost-a.txt", "lost-b.txt"])
def test_an_error_line_names_the_lost_gpu(smi, name):
    metrics = scrape_saying(smi, case(name), 15)
    assert metrics.all("gpu_up") == [({"uuid": "", "pci_bus_id": "00000000:3B:00.0"}, 0)]


@pytest.mark.parametrize("code", [0, 255])
def test_rows_beside_an_error_line_are_served(smi, code):
    metrics = scrape_saying(smi, case("lost-partial.csv"), code)
    assert metrics.values("utilization_gpu_ratio") == [0.87, 0.87]
    assert (metrics.values("gpu_up"), metrics.one("last_collect_success")) == ([1, 0, 1], 0)


def test_a_gpu_that_requires_a_reset_is_down_and_says_so(smi):
    metrics = scrape_saying(smi, case("requires-reset.csv"))
    assert metrics.values("gpu_recovery_action") == [0, 1]
    assert (metrics.values("gpu_up"), metrics.values("temperature_gpu")) == ([1, 0], [44])


def test_a_row_of_lost_cells_keeps_the_gpus_name(smi):
    with serve(smi.flag) as exporter:
        exporter.scrape()
        smi.gpus[2] = dict.fromkeys(smi.gpus[2], "[GPU is lost]")
        smi.set()
        assert exporter.scrape().by("uuid", "gpu_up") == dict(zip(ALL, [1, 1, 0, 1], strict=True))


@pytest.mark.parametrize(
    ("name", "code"),
    [("mismatch.txt", 18), ("driver-not-loaded.txt", 9), ("unknown-error.txt", 255), ("no-devices.txt", 6)],
)
def test_a_fault_of_the_whole_node_is_logged_once_in_nvidia_smis_words(smi, name, code):
    smi.set(say={"--query-gpu": [case(name), code]})
    with serve(smi.flag) as exporter:
        exporter.scrape()
        metrics = exporter.scrape()
        assert exporter.log.count(case(name).splitlines()[0][:40]) == 1
    assert [metrics.one(n) for n in ("command_exit_code", "last_collect_success", "failed_scrapes_total")] == [
        code,
        0,
        2,
    ]
    assert not metrics.values("gpu_up")


def test_stray_and_repeated_lines_cost_nothing(smi):
    header, *rows = csv(smi.gpus)
    warning = "WARNING: infoROM is corrupted at gpu 0000:1A:00.0"
    metrics = scrape_saying(smi, "\r\n".join(["\ufeff" + warning, header, rows[0], "", "a, b", header, *rows, warning]))
    assert (answering(metrics), metrics.one("last_collect_success")) == (ALL, 1)


def test_a_short_field_list_still_shows_a_failing_gpu(smi):
    smi.gpus[1]["memory.used [MiB]"] = "[Unknown Error]"
    smi.set()
    with serve(smi.flag, "--query-field-names=memory.used,count") as exporter:
        assert exporter.scrape().values("gpu_up") == [1, 0, 1, 1]


def test_a_ragged_row_costs_only_its_gpu(smi):
    smi.gpus[1]["name"] = "NVIDIA H100, revised"
    smi.set()
    with serve(smi.flag) as exporter:
        metrics = exporter.scrape()
    assert answering(metrics) == [uuid(0), uuid(2), uuid(3)]
    assert (metrics.one("gpu_up", uuid=uuid(1)), metrics.one("last_collect_success")) == (0, 0)


def test_an_unreadable_cell_costs_only_itself(smi):
    smi.gpus[1]["temperature.gpu"] = "Error 999"
    metrics = scrape_saying(smi, "\n".join(csv(smi.gpus)))
    assert answering(metrics) == [uuid(0), uuid(2), uuid(3)]
    assert (metrics.values("gpu_up"), metrics.one("last_collect_success")) == ([1] * 4, 0)
    assert len(metrics.values("power_draw_watts")) == 4


def test_both_spellings_of_the_throttle_fields_and_the_fabric(smi):
    assert scrape_saying(smi, case("fields-throttle.csv")).one("clocks_throttle_reasons_active") == 8
    event = scrape_saying(smi, case("fields-event.csv"))
    assert event.one("clocks_event_reasons_counters_sw_power_cap_seconds") == 2.5
    assert not event.values("display_mode")
    fabric = scrape_saying(smi, case("fabric.csv"))
    assert (fabric.values("fabric_state"), fabric.values("fabric_status")) == ([3, 2], [0])


def test_endless_output_is_refused():
    with serve(f"--nvidia-smi-command={sys.executable} -c 'while True: print(\"x\" * 9999)'") as exporter:
        assert exporter.scrape().one("command_exit_code") == -1
        assert "printed more than 4 MiB" in exporter.log
        assert not exporter.children()


def test_shutdown_on_error():
    with serve("--nvidia-smi-command=/no/such/program", "--shutdown-on-error") as exporter:
        assert exporter.scrape().one("last_collect_success") == 0
        assert exporter.process.wait(30) == 1
        assert "cannot run /no/such/program: No such file" in exporter.log
