"""The speed-ups as a bar chart."""

from pathlib import Path

from workloads import Workload


def draw_chart(speedups: dict[Workload, float], path: Path) -> None:
    from matplotlib.figure import Figure  # not in the peers' processes

    works = sorted(speedups, key=lambda work: (not work.stock_cell, speedups[work]))
    figure = Figure(figsize=(7.5, 0.9 + 0.27 * len(works)), layout="constrained")
    axes = figure.subplots()
    for custom, label, colour in (True, "custom cell", "#1f6fb2"), (False, "stock cell", "#9db4c7"):
        rows = [i for i, work in enumerate(works) if custom != bool(work.stock_cell)]
        bars = axes.barh(rows, [speedups[works[i]] for i in rows], color=colour, label=label)
        axes.bar_label(bars, fmt="%.1fx", padding=3)
    names = [f"{w.cell} {w.mode}, {w.steps} x {w.batch} x {w.width}" for w in works]
    axes.set_yticks(range(len(works)), names)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("speed of netrt over the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
