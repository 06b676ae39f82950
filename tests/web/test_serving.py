"""Flags, routes and limits, on the real command."""

import gzip
import http.client
import json
import os
import socket
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.commands import serve_flags
from exporter.web import sockets
from exporter.web.body import Body, accepts_gzip
from tests.gpu import standin
from tests.serving import COMMAND, Metrics, refusal, serve, until

DEMO = "--collect.backend=demo"


@pytest.fixture(scope="module")
def demo():
    with serve(DEMO, "--web.read-header-timeout=300ms", "--web.idle-timeout=500ms") as exporter:
        yield exporter


@pytest.fixture
def smi(tmp_path):
    return standin.Smi(tmp_path, standin.h100s(2))


def request(exporter, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", exporter.port, timeout=60)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response, response.read()


def parse(*flags):
    return serve_flags.parse(serve_flags.parser(), flags)


def test_routes(demo):
    assert demo.get("/-/healthy") == "Nvidia GPU Exporter is Healthy.\n"
    assert demo.get("/-/ready") == "Nvidia GPU Exporter is Ready.\n"
    assert [request(demo, path)[0].status for path in ("/nope", "/metrics/", "/debug/pprof/")] == [404] * 3
    response, body = request(demo, "/metrics", Accept="application/openmetrics-text")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    metrics = Metrics(body.decode())
    assert metrics.one("nvidia_gpu_exporter_build_info", goos="linux") == 1
    assert metrics.one("promhttp_metric_handler_requests_in_flight") == 1
    assert metrics.one("process_resident_memory_bytes") > 0
    assert metrics.one("process_virtual_memory_max_bytes") >= metrics.one("process_virtual_memory_bytes")
    assert request(demo, "/metrics", "HEAD")[1] == b""


def test_gzip(demo):
    response, body = request(demo, "/metrics", **{"Accept-Encoding": "gzip"})
    assert response.headers["Content-Encoding"] == "gzip"
    assert len(Metrics(gzip.decompress(body).decode()).values("gpu_up")) == 8


@given(st.binary(), st.binary(), st.sampled_from([1, 9000]))
def test_a_body_is_one_gzip_member(head, tail, repeats):
    reader = zlib.decompressobj(wbits=31)
    assert reader.decompress(Body(head).gzip(tail * repeats)) == head + tail * repeats
    assert reader.eof and not reader.unused_data


def test_accept_encoding():
    assert all(map(accepts_gzip, ["gzip", "br, GZIP;q=0.5", "*"]))
    assert not any(map(accepts_gzip, ["", "identity", "gzip;q=0", "*, gzip; q=0.0"]))


@pytest.mark.parametrize(
    "sent", [b"", b"GET /metrics HTTP/1.1\r\nHost:", b"GET /-/ready HTTP/1.1\r\nHost: a\r\n\r\n", b"\x16\x03"]
)
def test_a_silent_idle_or_confused_client_is_hung_up_on(demo, sent):
    with socket.create_connection(("127.0.0.1", demo.port), timeout=9) as client:
        client.sendall(sent)
        while client.recv(4096):
            pass
    assert "Traceback" not in demo.log


@pytest.mark.parametrize("header", ["nan", "-1", "soon", "inf"])
def test_an_unusable_timeout_header_is_ignored(demo, header):
    assert demo.scrape(timeout=header).one("last_collect_success") == 1


def test_a_body_that_cannot_be_decoded_logs_no_traceback(demo):
    with socket.create_connection(("127.0.0.1", demo.port), timeout=60) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: a\r\nContent-Encoding: gzip\r\nContent-Length: 3\r\n\r\nabc")
        while client.recv(1 << 16):
            pass
    assert "Traceback" not in demo.log


def test_text_from_a_gpu_stays_text_on_the_page(smi):
    smi.gpus[0]["name"] = "<script>alert(1)</script>"
    smi.set(lost=[1])
    with serve(smi.flag, "--web.telemetry-path=/a&b") as exporter:
        exporter.get("/a&b")
        page = exporter.get("/")
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page
    assert 'href="/a&amp;b"' in page and "is lost" in page and "1 of 2 up" in page


def test_scrapes_share_a_collection_and_those_past_the_limit_get_503(smi):
    smi.set(hung=[0, 1])
    with serve(smi.flag, "--web.max-requests=2", "--collect.timeout=3s") as exporter, ThreadPoolExecutor() as pool:
        scrapes = [pool.submit(request, exporter, "/metrics") for _ in range(4)]
        assert "Healthy" in exporter.get("/-/healthy")
        assert not all(scrape.done() for scrape in scrapes)
        answers = sorted((scrape.result() for scrape in scrapes), key=lambda answer: answer[0].status)
    assert [response.status for response, _ in answers] == [200, 200, 503, 503]
    assert [Metrics(body.decode()).one("failed_scrapes_total") for _, body in answers[:2]] == [1, 1]


@pytest.mark.parametrize(("flag", "header"), [("--web.write-timeout=2s", None), ("--web.write-timeout=0", 1.5)])
def test_a_scrape_is_answered_even_without_a_collection_timeout(smi, flag, header):
    smi.set(hung=[0, 1])
    with serve(smi.flag, "--collect.timeout=0", "--web.timeout-offset=0", flag) as exporter:
        assert exporter.scrape(timeout=header).one("last_collect_success") == 0


def test_with_an_interval_a_scrape_runs_nothing(smi):
    with serve(smi.flag, "--collect.interval=1h") as exporter:
        exporter.scrape_until(lambda metrics: metrics.one("last_collect_success"))
        assert len(exporter.scrape().values("gpu_up")) == 2
    assert len([call for call in smi.take_calls() if "--query-gpu=" in call and "uuid" in call]) == 1


def test_before_the_first_collection_ends(smi):
    smi.set(hung=[0, 1])
    with serve(smi.flag, "--collect.interval=1h", "--collect.timeout=1h") as exporter:
        served = {name: value for (name, _), value in exporter.scrape().samples.items() if "nvidia_smi" in name}
        until(exporter.children)
        children = exporter.children()
        exporter.process.terminate()
        assert exporter.process.wait(30) == 0
    assert served == {"nvidia_smi_failed_scrapes_total": 0, "nvidia_smi_last_collect_success": 0}
    assert not any(child.is_running() for child in children)


def test_backend_none_serves_no_gpu_series(tmp_path):
    with serve("--collect.backend=none", f"--host.root={tmp_path}") as exporter:
        assert "nvidia_smi_" not in exporter.scrape().text


def test_json_logs_and_several_addresses():
    flags = ("--log.format", "json", "--web.listen-address", "127.0.0.2:0", "--web.enable-pprof")
    with serve(DEMO, *flags, "--web.telemetry-path", "/gpu/metrics") as exporter:
        assert "gpu_up" in exporter.get("/gpu/metrics")
        with pytest.raises(HTTPError, match="404"):
            exporter.scrape()
        lines = [json.loads(line) for line in exporter.log.splitlines()]
    assert [line["url"][:16] for line in lines if line["msg"] == "listening"] == [
        "http://127.0.0.1",
        "http://127.0.0.2",
    ]
    assert any(line["level"] == "WARN" and "pprof" in line["msg"] for line in lines)


def test_a_log_line_stays_one_line(smi):
    smi.set(say={"--query-gpu": ['a "b"\rlevel=INFO \x1b[31m', 9]})
    with serve(smi.flag) as exporter:
        exporter.scrape()
        assert exporter.log.endswith(r'error="nvidia-smi exited 9: a \"b\"\rlevel=INFO \u001b[31m"' + "\n")


def test_socket_activation():
    hand_over = "import os, sys; os.dup2(int(sys.argv[1]), 3); os.environ['LISTEN_PID'] = str(os.getpid()); "
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-c",
            hand_over + "os.execv(sys.argv[2], sys.argv[2:])",
            str(listener.fileno()),
            *COMMAND,
        ]
        settings = {"command": command, "env": {"LISTEN_FDS": "1"}, "pass_fds": [listener.fileno()]}
        with serve(DEMO, "--web.systemd-socket", **settings) as exporter:
            assert exporter.port == listener.getsockname()[1]
            assert exporter.scrape().one("last_collect_success") == 1


@pytest.mark.parametrize(("network", "both"), [("tcp", True), ("tcp6", False)])
def test_the_ipv6_wildcard_takes_ipv4_too_as_in_go(monkeypatch, network, both):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: True)
    monkeypatch.setattr(socket, "create_server", lambda _, dualstack_ipv6=False, **__: dualstack_ipv6)
    assert sockets.listen("::", 9835, network) == both


def test_a_port_in_use_is_named(demo):
    argv = [*COMMAND, DEMO, f"--web.listen-address=127.0.0.1:{demo.port}"]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{demo.port}: Address already in use" in result.stderr


def test_the_flags_of_a_drop_in():
    args = parse(
        *("--web.listen-address", "[::1]:9835", "--web.network=tcp6", "--web.config.file=", "--demo-config="),
        *("--collect.interval", "1m30s", "--collect.timeout=0", "--query-field-names-exclude", ""),
        *("--collect.compute-apps", "--no-collect.compute-apps", "--no-shutdown-on-error", "--log.level", "warn"),
        *("--query-field-names", "AUTO", "--nvidia-smi-command", "nvidia-smi"),
    )
    assert (args.web_listen_address, args.collect_interval, args.collect_timeout) == ([("::1", 9835)], 90, 0)
    assert (args.collect_backend, args.collect_compute_apps, args.query_field_names) == ("auto", False, ())
    args = parse(r"--nvidia-smi-command=ssh gpu C:\bin\nvidia-smi")
    assert (args.collect_backend, args.nvidia_smi_command[2]) == ("exec", r"C:\bin\nvidia-smi")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--collect.timeout=10", "'10' is not a duration"),
        ("--collect.time=10s", "unrecognized arguments"),
        ("--web.listen-address=9835", "not an address"),
        ("--web.telemetry-path=/-/ready", "--web.telemetry-path"),
        ("--web.telemetry-path=/metrics/", "--web.telemetry-path"),
        ("--web.telemetry-path=/a/../b", "--web.telemetry-path"),
        ("--web.max-requests=-1", "0 or more"),
        ("--nvidia-smi-command='a", "No closing quotation"),
        ("--nvidia-smi-command=x --collect.backend=nvml", "use exec"),
        ("--nvidia-smi-command=x --collect.pcie-throughput", "needs NVML"),
        ("--collect.compute-apps-mig", "needs --collect.compute-apps"),
        ("--query-field-names=a;b", "not a field name"),
        ("--demo-config=x", "needs --collect.backend=demo"),
    ],
)
def test_a_bad_flag_is_refused_with_its_cause(flags, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(*flags.split())
    assert cause in capsys.readouterr().err


def test_a_bad_file_exits_2_without_a_traceback():
    assert "cannot read /no/such.yaml" in refusal(DEMO, "--demo-config=/no/such.yaml")
    assert "cannot read /no/such.yaml" in refusal(DEMO, "--web.config.file=/no/such.yaml")


@pytest.mark.parametrize(
    ("flag", "start"), [("--version", "nvidia-gpu-exporter, v"), ("--help-long", "usage"), ("--help-man", ".TH")]
)
def test_help_and_version(flag, start):
    assert subprocess.check_output([*COMMAND, flag], text=True).startswith(start)


def test_sigterm_is_handled_while_the_exporter_still_starts(tmp_path):
    os.mkfifo(config := tmp_path / "web.yaml")
    flags = ("--collect.backend=demo", "--web.listen-address=127.0.0.1:0", f"--web.config.file={config}")
    with subprocess.Popen([*COMMAND, *flags]) as starting, config.open("w"):  # It now waits for the file's text.
        starting.terminate()
        assert starting.wait(30) == 0
