"""Runs Helm and helm-docs on the chart, with no cluster."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml

from tools import CHART, Files, programs


def render(template: str, setting: str) -> Any:
    """Return the one object that a template makes with a `--set` value."""
    options = ("--kubeconfig", os.devnull, "--show-only", template, "--set", setting)
    return yaml.safe_load(programs.run(programs.HELM.fetch(), "template", CHART.name, CHART, *options))


def chart_readme() -> Files:
    """Return the chart's README. helm-docs writes in place, so it is given a copy of the chart."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(CHART, Path(scratch, CHART.name), ignore=shutil.ignore_patterns("README.md"))
        programs.run(programs.HELM_DOCS.fetch(), cwd=copy)
        return {CHART / "README.md": (copy / "README.md").read_text()}
