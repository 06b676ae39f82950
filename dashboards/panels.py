"""The four kinds of panel that the dashboards use. Each takes a description: a panel should say how to read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, prometheus, statetimeline, timeseries
from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.builders import stat as stats
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.layout import DATASOURCE

GOOD, WARNING, BAD, PLAIN = "green", "orange", "red", "text"
RATIO = "percentunit"
MOST_ROWS = 1000

Words = Mapping[Any, tuple[str, str]]
"""What to show for a value: a text and its colour."""


@dataclass(frozen=True)
class Column:
    """Shows the `label` of the table's series or, without one, the value of `query`."""

    title: str
    label: str = ""
    query: str = ""
    unit: str = ""
    words: Words = field(default_factory=dict)
    link: Mapping[str, str] | None = None
    width: int | None = None
    hidden: bool = False  # there only for a link or for sorting


def stat(
    title: str, description: str, query: str, unit: str = "none", alarm: str = "", words: Words | None = None
) -> stats.Panel:
    """One figure, as of now. With `alarm`, it is green at zero and that colour above."""
    panel = (
        stats.Panel()
        .title(title)
        .description(description)
        .with_target(_query(query, 0).instant())
        .unit(unit)
        .no_value("no data")
        .graph_mode(styles.BigValueGraphMode.NONE)
        .color_mode(styles.BigValueColorMode.BACKGROUND if alarm or words else styles.BigValueColorMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        # "No data" takes the base colour, so that must not be green.
        .thresholds(_steps("transparent", *([(0, GOOD), (1, alarm)] if alarm else [])))
    )
    return panel.mappings(_mappings(words)) if words else panel


def graph(
    title: str, description: str, unit: str, lines: Mapping[str, str], limits: Mapping[str, str] | None = None
) -> timeseries.Panel:
    """`lines` are queries by legend. `limits` are too, and are drawn dashed."""
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .targets(_ranges({**lines, **(limits or {})}))
        .unit(unit)
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
        .show_points(styles.VisibilityMode.NEVER)
        .legend(_legend(show=True))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING))
    )
    if unit != "celsius":
        panel.min(0)
    if unit == RATIO:
        panel.max(1)
    if unit == "none":
        panel.decimals(0).axis_soft_max(1)
    for legend in limits or {}:
        dashed = {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}, "color": {"mode": "fixed", "fixedColor": BAD}}
        panel.override_by_name(legend, _properties(dashed))
    return panel


def timeline(title: str, description: str, lines: Mapping[str, str], words: Words) -> statetimeline.Panel:
    return (
        statetimeline.Panel()
        .title(title)
        .description(description)
        .targets(_ranges(lines))
        .mappings(_mappings(words))
        # Coloured by thresholds, the panel would ignore the words.
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("gray"))
        .merge_values(True)
        .fill_opacity(70)
        .legend(_legend(show=False))
    )


def table(
    title: str, description: str, rows: str, columns: Sequence[Column], sort: str, descending: bool = False
) -> tables.Panel:
    """One row for each series of `rows`. The columns' own queries join it on the labels that they have in common."""
    queries = list(dict.fromkeys([rows, *(column.query for column in columns if column.query)]))

    titles = {}
    for column in columns:
        if column.query == rows:
            titles["Value"] = column.title  # Grafana's name for it when no other query answers
        titles[column.label or f"Value #{ascii_uppercase[queries.index(column.query)]}"] = column.title
    names = list(titles)
    steps = {
        "merge": {},
        "filterFieldsByName": {"include": {"names": names}},
        "organize": {
            "indexByName": {name: index for index, name in enumerate(names)},
            "renameByName": titles,
        },
        "sortBy": {"sort": [{"field": sort, "desc": descending}]},
        "limit": {"limitField": MOST_ROWS},  # after the join and the sorting, so that it keeps the rows that matter
    }
    panel = (
        tables.Panel()
        .title(title)
        .description(f"{description} At most {MOST_ROWS} rows are shown.")
        .targets([_query(query, index).instant().format(PromQueryFormat.TABLE) for index, query in enumerate(queries)])
        .transformations(
            [models.DataTransformerConfig(id_val=name, options=options) for name, options in steps.items()]
        )
        .thresholds(_steps(PLAIN))
        .filterable(True)
    )
    for column in columns:
        style: dict[str, object] = {
            "unit": column.unit,
            "mappings": _mappings(column.words) if column.words else None,
            "links": [column.link] if column.link else None,
            "custom.width": column.width,
            "custom.hidden": column.hidden,
        }
        if column.words:
            style["custom.cellOptions"] = {"type": "color-text"}
        if column.unit == RATIO:
            bar = {
                "custom.cellOptions": {"type": "gauge", "mode": "basic"},
                "color": {"mode": "fixed", "fixedColor": "blue"},
            }
            panel.override_by_name(column.title, _properties({**bar, "min": 0, "max": 1, "decimals": 0}))
        if chosen := {key: value for key, value in style.items() if value}:
            panel.override_by_name(column.title, _properties(chosen))
    return panel


def _query(expression: str, index: int) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).expr(expression).ref_id(ascii_uppercase[index])


def _ranges(lines: Mapping[str, str]) -> list[Any]:
    return [_query(query, index).range().legend_format(legend) for index, (legend, query) in enumerate(lines.items())]


def _legend(show: bool) -> common.VizLegendOptions:
    legend = common.VizLegendOptions().display_mode(styles.LegendDisplayMode.LIST)
    return legend.placement(styles.LegendPlacement.BOTTOM).show_legend(show)


def _steps(base: str, *above: tuple[float, str]) -> builders.ThresholdsConfig:
    steps = [models.Threshold(value=None, color=base), *(models.Threshold(value, color) for value, color in above)]
    return builders.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)


def _mappings(words: Words) -> list[models.ValueMapping]:
    results = {str(value): models.ValueMappingResult(text=text, color=color) for value, (text, color) in words.items()}
    return [models.ValueMap(options=results)]


def _properties(style: Mapping[str, object]) -> list[models.DynamicConfigValue]:
    return [models.DynamicConfigValue(id_val=key, value=value) for key, value in style.items()]
