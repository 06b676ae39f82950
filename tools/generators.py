"""The table of generators. One that is listed here is run by `make generate`, and a test fails when it is stale."""

from collections.abc import Callable

from dashboards import catalogue as dashboards
from tools import Files, faults, helm, repairs, rules, units, values, vendors

Generator = Callable[[], Files]

WITHOUT_HELM: tuple[Generator, ...] = (
    dashboards.files,
    faults.fault_page,
    repairs.fence_page,
    repairs.repair_page,
    rules.check_rules,
    units.unit_files,
    values.values_file,
    values.defaults_file,
    values.schema_file,
    vendors.vendor_table,
)
# These read the chart from disk, so they run after the others have written theirs.
WITH_HELM: tuple[Generator, ...] = (rules.plain_rules, rules.plain_inhibit_rules, helm.chart_readme)


def stale(generator: Generator) -> Files:
    """Return those of the generator's files that are missing or differ on disk."""
    return {path: text for path, text in generator().items() if not path.exists() or path.read_text() != text}
