"""The chart's copy of the vendor table. `python -m tests.vendors.chart_table` writes it."""

import json
from dataclasses import asdict

import yaml

from exporter.host import vendors
from remediator.plan.provision import labels
from tests.chart.helm import CHART

FILE = "files/vendors.yaml"


def text():
    rows = {
        vendor.name: {
            "label": labels.vendor_label(vendor.name),
            "watched": vendor.watched,
            "resources": vendor.resources,
            "runtimeHook": vendor.runtime_hook,
            "runtimeClass": vendor.runtime_class,
            "plugin": asdict(vendor.plugin),
        }
        for vendor in vendors.VENDORS
    }
    header = "# Generated from exporter/host/vendors.py by `make generate`. See docs/vendors.md.\n"
    return header + yaml.safe_dump(json.loads(json.dumps(rows)), sort_keys=False)


if __name__ == "__main__":
    (CHART / FILE).write_text(text())
