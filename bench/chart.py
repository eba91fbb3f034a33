"""The chart in docs/benchmarks.md."""

from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure

from .figures import CPU_RATE, FAUST, MEMORY, PRODUCT, QUIX, STREAMS, Figures

PATH = Path(__file__).parents[1] / "docs" / "images" / "benchmark.svg"
ENGINES = [FAUST, QUIX, STREAMS, PRODUCT]


def draw(figures: Figures) -> None:
    chart = Figure(figsize=(9, 2.3), layout="constrained")
    titles = {CPU_RATE: "Events per CPU-second (more is better)", MEMORY: "Peak memory in MiB (less is better)"}
    for axes, (unit, title) in zip(chart.subplots(1, 2, sharey=True), titles.items(), strict=True):
        runs = [figures.runs[engine, unit] for engine in ENGINES]
        middles = [median(each) for each in runs]
        ranges = [[median(each) - min(each) for each in runs], [max(each) - median(each) for each in runs]]
        bars = axes.barh(ENGINES, middles, xerr=ranges, color=["#aab4be"] * 3 + ["#1f6feb"], ecolor="#57606a")
        axes.bar_label(bars, [f"{float(f'{middle:.3g}'):,.0f}" for middle in middles], padding=4)
        axes.set_title(title, loc="left", fontsize=10)
        axes.set(xticks=[], xlim=(0, 1.2 * max(map(max, runs))))
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        chart.savefig(PATH, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
