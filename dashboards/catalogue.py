"""Lists the dashboards. To add one, write a module with a `build()` and name it here."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import fleet, gpu, node, reliability, repairs, workloads

DASHBOARDS = (fleet, node, gpu, workloads, repairs, reliability)

# The JSON is kept in the chart, since Helm reads nothing outside it.
FOLDER = Path(__file__).resolve().parents[1] / "charts/nvidia-gpu-exporter/files/dashboards"


def files() -> dict[Path, str]:
    """Return the JSON of each dashboard, by the file that holds it."""
    built = [module.build() for module in DASHBOARDS]
    return {
        FOLDER / f"{board.uid}.json": json.dumps(board, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
        for board in built
    }
