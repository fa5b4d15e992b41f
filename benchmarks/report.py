"""The results as lines of text, JSON, a Markdown table and a chart."""

import json
from itertools import groupby

_COLUMNS = ["section", "case", "ratio", "target", "", "ours", "of ceiling", "peers, best first"]
_LAYOUT = "{:10} {:25} {:>6} {:>6} {:6} {:>9} {:>10}  {}"
HEADER = _LAYOUT.format(*_COLUMNS)


def _quantity(value, unit):
    scales = {"s": [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)], "B": [("MiB", 2**20)]}
    name, scale = next(
        (pair for pair in scales[unit] if value >= 0.9995 * pair[1]), scales[unit][-1]
    )
    return f"{value / scale:.{3 if value / scale < 999 else 5}g} {name}"


def _is_met(row):
    return row["ratio"] >= row["target"]


def _cells(row):
    ratio, share = row.get("ratio"), row.get("ceiling_share")
    peers = sorted(list(row.get("medians", {}).items())[1:], key=lambda pair: pair[1])
    return [
        row["section"],
        row["name"],
        f"{ratio:.2f}" if ratio else "",
        f"{row['target']:.3g}",
        "FAILED" if "error" in row else "" if not ratio else "met" if _is_met(row) else "MISSED",
        _quantity(row["ours"], row["unit"]) if "ours" in row else "",
        f"{share:.0%}" if share else "",
        "; ".join(f"{label}: {_quantity(value, row['unit'])}" for label, value in peers),
    ]


def line(row):
    section, name, *rest = _cells(row)
    if len(name) > 25:
        return f"{section:10} {name}\n" + _LAYOUT.format("", "", *rest)
    return _LAYOUT.format(section, name, *rest)


def caption(results):
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['cores']} cores of {machine['processor']}, with a float32 ceiling of "
        f"{machine['ceiling'] / 1e9:.0f} GFLOP/s.\n{versions}."
    )


def tally(rows):
    compared = [row for row in rows if row.get("ratio")]
    failed = sum("error" in row for row in rows)
    return f"{sum(map(_is_met, compared))} of {len(compared)} targets met; {failed} cases failed."


def write(results, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(results, indent=1))
    table = [_COLUMNS, ["---"] * len(_COLUMNS), *map(_cells, results["rows"])]
    lines = [f"`{results['command']}` on {caption(results)}", ""]
    lines += [f"| {' | '.join(cells)} |" for cells in table]
    (folder / "results.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "results.png").unlink(missing_ok=True)
    if any(row.get("ratio") for row in results["rows"]):
        draw(results, folder / "results.png")


def draw(results, path):
    """One panel for each section: a bar from 1 to each ratio."""
    from matplotlib.figure import Figure

    rows = [row for row in results["rows"] if row.get("ratio")]
    sections = [list(group) for _, group in groupby(rows, lambda row: row["section"])]
    figure = Figure((9, 1 + 0.22 * len(rows) + 0.55 * len(sections)), layout="constrained")
    heights = [len(section) for section in sections]
    panels = figure.subplots(len(sections), height_ratios=heights, squeeze=False)[:, 0]
    values = [1, *(row["ratio"] for row in rows)]
    for panel, section in zip(panels, sections, strict=True):
        places = range(len(section))
        colours = ["#2a6fb0" if row["ratio"] >= 1 else "#e08a1e" for row in section]
        panel.barh(places, [row["ratio"] - 1 for row in section], 0.65, left=1, color=colours)
        for place, row in enumerate(section):
            text = f"{row['ratio']:.2f}× {row.get('peer', '')}"
            panel.text(1.01, place, text, va="center", transform=panel.get_yaxis_transform())
        panel.axvline(1, color="grey", linewidth=0.8)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.set(xlim=(min(values) / 1.2, max(values) * 1.2), ylim=(len(section) - 0.5, -0.5))
        panel.set_yticks(places, [row["name"] for row in section])
        panel.set_title(section[0]["section"], loc="left", fontweight="bold")
        panel.spines[["top", "right"]].set_visible(False)
    figure.suptitle("The best peer's cost over autograd-lite's. Below 1, the peer wins.")
    figure.supxlabel(caption(results), fontsize="small")
    figure.savefig(path, dpi=110)
