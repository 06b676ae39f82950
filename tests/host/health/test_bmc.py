"""Fans and power supplies: ipmitool's table, and real ipmitool against OpenIPMI's simulated BMC on loopback."""

import socket
import threading
from contextlib import contextmanager

import pytest

from exporter import process
from exporter.host.facts import Unknown
from exporter.host.health import bmc
from exporter.metrics import host, text
from tests.lab.process import run, serving, wait_for
from tests.lab.tools import unpack


@pytest.mark.parametrize(
    ("status", "reading", "state"),
    [
        ("ok", "Presence detected", "ok"),
        ("ok", "", "ok"),
        ("ok", "Fully Redundant", "ok"),
        ("ok", "Predictive Failure Deasserted", "ok"),
        ("ok", "Presence detected, Failure detected", "failed"),
        ("ok", "Presence detected, Power Supply AC lost", "failed"),
        ("ok", "Non-Redundant: Insufficient Resources", "failed"),
        ("lcr", "0 RPM", "failed"),
        ("ok", "Presence detected, Predictive failure", "warning"),
        ("ok", "Redundancy Lost", "warning"),
        ("lnc", "600 RPM", "warning"),
        ("ns", "No Reading", None),
    ],
)
def test_a_sensors_state(status, reading, state):
    sensors = bmc.parse(f"Failure detected | C8h | {status:3} | 10.1 | {reading}\r\nError: no such record\n", "fan")
    assert [sensor.state for sensor in sensors] == ([state] if state else [])


def test_a_slow_bmc_holds_no_pass_up_and_is_asked_once(monkeypatch):
    answer, asked = threading.Event(), []

    def ipmitool(argv, timeout):
        asked.append(argv[-1])
        answer.wait(30)
        return process.Outcome(0, "Status | 01h | ok | 10.1 | Presence detected\n" * 2 * (argv[-1] == "Power Supply"))

    monkeypatch.setattr(process, "run", ipmitool)
    poller = bmc.Poller(("ipmitool",))
    assert poller.read(wait=False) == poller.read(wait=False) == Unknown("the BMC has not answered yet")
    answer.set()
    assert [sensor.name for sensor in poller.read(wait=True)] == ["Status", "Status #2"]
    poller.read(wait=True)
    assert asked[1:] == ["Fan", "Power Supply", "Power Unit"]


def test_the_bmc_is_asked_only_on_request_and_never_in_a_guest(server, tmp_path):
    server.slot(0x11)
    assert server.report()["fan_failed"].status == "skip"
    absent = (str(tmp_path / "ipmitool"),)
    assert server.noise(ipmitool=absent) == {"fan_failed": "unknown", "power_supply_failed": "unknown"}
    server.guest()
    server.restart()
    assert server.noise(ipmitool=absent) == {}


def sensor(number, name, sensor_type, reading_type):
    """Returns the simulator's commands for a sensor and its full record, as in section 43.1 of the IPMI standard."""
    threshold = reading_type == 1
    record = bytearray(48)
    record[2:4], record[5:14] = b"\x51\x01", bytes([0x20, 0, number, 10, number, 0x7F, 0x68, sensor_type, reading_type])
    record[14:20] = b"\x05\x70\x00\x00\x07\x07" if threshold else b"\xff\x00\xff\x00\xff\x00"
    record[20:22] = b"\x00\x12" if threshold else b"\xc0\x00"  # RPM, or no analogue reading
    record[24], record[47] = 100, 0xC0 | len(name)  # each step of the reading is 100 RPM
    record += name.encode()
    record[4] = len(record) - 5
    return [
        f"sensor_add 0x20 0 {number} {sensor_type} {reading_type}",
        "main_sdr_add 0x20 " + " ".join(map(hex, record)),
        f"sensor_set_event_support 0x20 0 {number} enable scanning per-state " + " ".join(["0" * 15] * 4),
    ]


WELL = [
    "mc_setbmc 0x20",
    "mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02",
    *sensor(1, "FAN1", 4, 1),
    "sensor_set_threshold 0x20 0 1 settable 000111 0 0 0 2 5 8",
    "sensor_set_value 0x20 0 1 60 0",
    *sensor(2, "PS1 Status", 8, 0x6F),
    "sensor_set_bit 0x20 0 2 0 1 0",
    *sensor(3, "PS Redundancy", 9, 0x0B),
]


@contextmanager
def simulated_bmc(directory, commands):
    """Yields the command that reaches it."""
    libraries = [unpack("bookworm", name) / "usr/lib" for name in ("libopenipmi0", "libfreeipmi17", "libpopt0")]
    search = ":".join(str(place) for top in libraries for place in (top, *top.glob("*-linux-gnu")))
    env = ("env", f"LD_LIBRARY_PATH={search}")
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (directory / "lan.conf").write_text(
        f'name "bmc"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit user\n'
        "allowed_auths_user md5\nguid a123456789abcdefa123456789abcdef\nendlan\n"
        'user 2 true "reader" "test" user 10 md5\n'
    )
    (directory / "commands").write_text("\n".join([*commands, "mc_enable 0x20", ""]))
    simulator = unpack("bookworm", "openipmi") / "usr/bin/ipmi_sim"
    ipmitool = (*env, str(unpack("bookworm", "ipmitool") / "usr/bin/ipmitool"))
    ipmitool += ("-I", "lan", "-H", "127.0.0.1", "-p", str(port), "-U", "reader", "-P", "test", "-L", "USER")
    files = ("-c", directory / "lan.conf", "-f", directory / "commands", "-s", directory)
    with serving(*env, simulator, "-n", *files, log=directory / "log"):
        wait_for("the BMC", lambda: run(*ipmitool, "mc", "info").stdout, 30)
        yield ipmitool


@pytest.mark.lab
@pytest.mark.parametrize(
    ("fault", "noise", "words"),
    [
        ("sensor_set_bit 0x20 0 3 0 1 0", {}, ""),
        ("sensor_set_bit 0x20 0 2 1 1 0", {"power_supply_failed": "fail"}, "Presence detected, Failure detected"),
        ("sensor_set_bit 0x20 0 2 3 1 0", {"power_supply_failed": "fail"}, "AC lost"),
        ("sensor_set_bit 0x20 0 3 1 1 0", {"power_supply_failed": "warn"}, "Redundancy Lost"),
        ("sensor_set_value 0x20 0 1 0 0", {"fan_failed": "fail"}, "FAN1 reports a failure: 0 RPM"),
        ("sensor_set_value 0x20 0 1 7 0", {"fan_failed": "warn"}, "700 RPM"),
    ],
)
def test_real_ipmitool(server, tmp_path, fault, noise, words):
    server.slot(0x11)
    with simulated_bmc(tmp_path, [*WELL, fault]) as ipmitool:
        assert server.noise(ipmitool=ipmitool) == noise
        assert run(*ipmitool, "sdr", "type", "Power Supply").stdout.split("|")[2].strip() == "ok"  # even a failed one
    assert all(words in server.last[check].summary for check in noise)
    assert bmc.poller(ipmitool)._sensor_list[0], "the list of sensors was not saved"
    state = 2 if noise == {"power_supply_failed": "fail"} else 0
    metrics = text.render(host.families(server.last)).decode()
    assert f'nvidia_host_bmc_sensor_state{{sensor="PS1 Status",type="power_supply"}} {state}' in metrics
