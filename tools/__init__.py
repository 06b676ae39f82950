"""The generators behind `make generate`. They write every file that follows from the catalogue, and are not shipped."""

from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
CHART = PROJECT / "charts/nvidia-gpu-exporter"

Files = dict[Path, str]  # what a generator returns: the whole text that each of its files should have
