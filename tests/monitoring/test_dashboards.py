import json
import os
import re

import pytest

from dashboards.catalogue import FOLDER, files
from tests.chart.helm import render
from tests.lab.cache import cached
from tests.lab.process import run
from tests.lab.tools import tool
from tests.monitoring.boards import BOARDS, columns, panels

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


def test_the_chart_ships_no_dashboard_without_a_source():
    assert set(FOLDER.iterdir()) == files().keys()


@each_board
def test_every_query_goes_to_the_chosen_data_source(board):
    assert board["templating"]["list"][0]["type"] == "datasource"
    asking = [*board["templating"]["list"][1:], *(target for panel in panels(board) for target in panel["targets"])]
    assert {item["datasource"]["uid"] for item in asking} == {"${datasource}"}


@each_board
def test_links_name_real_dashboards_variables_and_columns(board):
    links = [
        (panel, link["url"])
        for panel in panels(board)
        for override in panel["fieldConfig"]["overrides"]
        for setting in override["properties"]
        if setting["id"] == "links"
        for link in setting["value"]
    ]
    assert links
    for panel, url in links:
        target = BOARDS[re.match(r"/d/([\w-]+)\?", url)[1]]
        given = dict(re.findall(r"var-(\w+)=\$\{__data\.fields\.(\w+)\}", url))
        assert given.keys() | set(re.findall(r"\$\{(\w+):queryparam\}", url)) == {
            variable["name"] for variable in target["templating"]["list"]
        }
        assert set(given.values()) <= set(columns(panel).values())


@each_board
def test_every_selector_keeps_to_the_chosen_cluster(board):
    _, cluster, *variables = board["templating"]["list"]
    assert cluster["name"] == "cluster"
    queries = [target["expr"] for panel in panels(board) for target in panel["targets"]]
    for query in (*queries, *(variable["query"] for variable in variables)):
        rest = re.sub(r'[\w:]*\{[^{}]*cluster="\$cluster"[^{}]*\}', "", query)
        assert not re.search(r"nvidia_|ALERTS|\bup\b|\{", rest), query


@each_board
def test_every_table_is_cut_after_it_is_sorted(board):
    for panel in panels(board):
        assert panel["type"] != "table" or [step["id"] for step in panel["transformations"][-2:]] == ["sortBy", "limit"]


OF_RULES = {"Availability": "percentunit", "GPU hours lost": "short", "Mean time to repair": "s"}
UNITS = {"_ratio": "percentunit", "_watts": "watt", "_hz": "hertz", "_per_second": "Bps", "_seconds": "s"}


@each_board
def test_units_fit_the_metrics(board):
    for panel in panels(board):
        for target in panel["targets"] if panel["type"] in ("stat", "timeseries") else ():
            metric = re.search(r"nvidia_\w+", target["expr"])[0]
            expected = next((unit for suffix, unit in UNITS.items() if metric.endswith(suffix)), "none")
            if metric.endswith("_bytes"):
                expected = "percentunit" if " / " in target["expr"] else "bytes"
            if "> bool" in target["expr"] and metric.endswith("_timestamp_seconds"):
                expected = "none"  # a count of series
            if "temperature" in metric:
                expected = "celsius"
            if "allocation_info" in target["expr"]:
                expected = "short"  # GPUs, which can be held in part
            if board["uid"] == "nvidia-gpu-reliability":
                expected = OF_RULES.get(panel["title"], "none")
            assert panel["fieldConfig"]["defaults"]["unit"] == expected, panel["title"]


TYPESCRIPT = ("@grafana/schema@11.6.9", "typescript@5.9.3")
PANEL_TYPES = {
    "stat": "stat/panelcfg/x/StatPanelCfg",
    "table": "table/panelcfg/x/TablePanelCfg",
    "timeseries": "timeseries/panelcfg/x/TimeSeriesPanelCfg",
    "state-timeline": "statetimeline/panelcfg/x/StateTimelinePanelCfg",
}


def type_errors(directory, boards):
    """Writes the JSON as constants of Grafana's own types, and has TypeScript compile them."""

    def install(folder):
        run(
            tool("npm"),
            "install",
            "--prefix",
            folder,
            "--ignore-scripts",
            *TYPESCRIPT,
            env={"PATH": os.environ["PATH"]},
        )

    modules = cached("grafana-schema", TYPESCRIPT, install) / "node_modules"
    (directory / "node_modules").symlink_to(modules)
    lines = [
        "import type { Dashboard } from '@grafana/schema';",
        # JSON holds an enum's value, which TypeScript does not take for the enum.
        "type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;",
    ]
    for number, board in enumerate(boards):
        lines.append(f"const board{number}: Json<Dashboard> = {json.dumps(board, indent=1)};")
        for panel in panels(board):
            module = f"./node_modules/@grafana/schema/dist/esm/raw/composable/{PANEL_TYPES[panel['type']]}_types.gen"
            options = json.dumps(panel.get("options", {}))
            lines.append(f"const options{number}_{panel['id']}: Json<Partial<import('{module}').Options>> = {options};")
    (directory / "check.ts").write_text("\n".join(lines))
    flags = ["--noEmit", "--strict", "--skipLibCheck", "--target", "es2022", "--module", "preserve"]
    result = run(tool("node"), modules / "typescript/bin/tsc", *flags, "check.ts", cwd=directory, check=False)
    return result.stdout + result.stderr if result.returncode else ""


@pytest.mark.lab
def test_grafanas_own_types_accept_every_dashboard(tmp_path):
    assert type_errors(tmp_path, BOARDS.values()) == ""


@pytest.mark.lab
def test_that_check_would_notice_a_wrong_key_and_a_wrong_option(tmp_path):
    wrong = {"schemaVersion": 41, "panels": [{"id": 1, "type": "stat", "titel": "", "options": {"graphMode": "pie"}}]}
    errors = type_errors(tmp_path, [wrong])
    assert "titel" in errors
    assert "pie" in errors


@pytest.mark.lab
def test_the_chart_hands_them_to_the_sidecar():
    values = {"enabled": True, "label": "boards", "labelValue": "yes", "annotations": {"grafana_folder": "GPUs"}}
    found = [item for item in render({"grafanaDashboard": values}) if "boards" in item["metadata"]["labels"]]
    for item in found:
        assert (item["kind"], item["metadata"]["labels"]["boards"]) == ("ConfigMap", "yes")
        assert item["metadata"]["annotations"] == values["annotations"]
        assert len(json.dumps(item)) < 256 * 1024, "`kubectl apply` would refuse it"
    assert "nvidia-gpu-exporter-dashboards" in [item["metadata"]["name"] for item in found]
    files = {name: text for item in found for name, text in item["data"].items()}
    assert {name.removesuffix(".json"): json.loads(text) for name, text in files.items()} == BOARDS
