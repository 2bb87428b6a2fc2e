"""Follows one figure back to the files that it came from."""

import json
from collections.abc import Iterator
from textwrap import wrap

import polars as pl

from trendlink.flows.warehouse.results import Results, select_rows


def trace(
    results: Results,
    analysis: str | None,
    domain: str | None,
    cycle: str | None,
    jurisdiction: str | None = None,
    **figure: str | None,
) -> list[tuple[dict, pl.DataFrame]]:
    """For each domain and jurisdiction, a row of `trend` or, for a figure, of `estimates`; and its steps."""
    is_estimate, traces = any(figure.values()), []
    table = results.view("estimates" if is_estimate else "trend")
    table = select_rows(table, analysis=analysis, domain=domain, jurisdiction=jurisdiction, cycle=cycle)
    if is_estimate:
        whole = None if figure["grouping"] or figure["group_value"] else "all"
        table = select_rows(
            table.filter(pl.col("versus").is_null()),
            grouping=figure["grouping"] or whole,
            group_value=figure["group_value"],
            statistic=figure["statistic"] or "mean",
        )
    for row in table.filter(
        pl.col("cycle_order") == pl.col("cycle_order").max().over("domain", "jurisdiction")
    ).rows(named=True):
        steps = results.view("lineage").filter(analysis=row["analysis"], domain=row["domain"])
        own = steps.filter(jurisdiction=row["jurisdiction"])
        last = own.filter(step="estimate", cycle=row["cycle"]) if is_estimate else steps.filter(step="link")
        if row["jurisdiction"] != "all" and not (is_estimate and len(last)):
            last = own.filter(pl.col("step").is_in(["align", "average"]))
        if row["source"] != "computed":
            last = steps.filter(step="published", cycle=row["cycle"])
        inputs, behind = dict(steps.select("step_id", "input_ids").rows()), set(last["step_id"])
        waiting = list(behind)
        while waiting:
            parents = set(inputs.get(waiting.pop(), ())) - behind
            waiting.extend(parents)
            behind |= parents
        if row["source"] != "computed":
            behind |= set(own.filter(step="merge")["step_id"])  # whose other inputs it does not rest on
        steps = steps.filter(pl.col("step_id").is_in(behind))
        # The view lists the kinds in the order in which they run.
        latest_first = pl.Enum(steps["step"].unique(maintain_order=True).reverse())
        traces.append((row, steps.sort(pl.col("step").cast(latest_first), maintain_order=True)))
    return traces


def trace_lines(row: dict, steps: pl.DataFrame) -> Iterator[str]:
    """A trace as lines of text, from the figure down to the files."""
    group = f", {row['grouping']} {row['group_value']}" if row.get("grouping", "all") != "all" else ""
    name, value = (row["statistic"], row["estimate"]) if "statistic" in row else ("mean", row["mean"])
    place = (
        f"Version {row['version']}, analysis {row['analysis']}, domain {row['domain']}, cycle {row['cycle']}"
    )
    place += "" if row["jurisdiction"] == "all" else f", {row['jurisdiction']}"
    yield f"{place}{group}: {name} " + (f"is NULL ({row['reason']})" if value is None else f"= {value:.3f}")
    if row["source"] == "published":
        yield "It is as other software published it, or follows from published plausible values."
    elif row["source"] == "carried":
        yield "It is carried from a release. For its steps, name that release with --version."
    previous: dict[str, str] = {}
    for step in steps.rows(named=True):
        yield ""
        yield (
            " ".join(
                filter(
                    None,
                    [step["step"], step["cycle"], step["jurisdiction"] != "all" and step["jurisdiction"]],
                )
            )
            + f"  [{step['step_id']}], method {step['method_version']}"
        )
        settings = json.loads(step["settings"]).items()
        made = f"Prefect run {step['prefect_run']}" if step["prefect_run"] else "without Prefect"
        yield f"  computed  {step['computed_at']:%Y-%m-%d %H:%M:%S} UTC, {made}"
        for file, hashed in zip(step["files"], step["file_hashes"], strict=True):
            yield f"  file      {file}  {hashed}"
        lines = {
            "settings": ", ".join(
                f"{key}={json.dumps(value, ensure_ascii=False)}"
                for key, value in settings
                if value not in (None, [], {})
                and key not in ("testlets", "models", "cycle", "jurisdiction", "files", "maps")
            ),
            "code": f"trendlink {step['trendlink_version']} ({step['code_version']}), "
            + ", ".join(f"{library} {version}" for library, version in json.loads(step["libraries"]).items()),
        }
        for key, text in lines.items():
            shown, indent = "as above" if previous.get(key) == text else text, f"  {key:<9} "
            yield from wrap(shown, 110, initial_indent=indent, subsequent_indent=" " * len(indent))
        previous = lines
