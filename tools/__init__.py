"""What is not shipped: the generators behind `make generate`, and in `qualify`, what `make test-gpu` runs."""

from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
CHART = PROJECT / "charts/nvidia-gpu-exporter"

Files = dict[Path, str]  # what a generator returns: the whole text that each of its files should have
