"""Generates the chart's copy of the vendor table."""

from dataclasses import asdict

from exporter.host import vendors
from remediator.plan.provision import labels
from tools import CHART, Files, yaml_text


def vendor_table() -> Files:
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
    comment = "Generated from exporter/host/vendors.py by `make generate`. See docs/vendors.md."
    return {CHART / "files/vendors.yaml": yaml_text.document(comment, rows)}
