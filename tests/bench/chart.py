import statistics

from matplotlib import rcParams
from matplotlib.figure import Figure

from tests.bench.compare import SCENARIOS


def draw(medians, path):
    rcParams.update({"svg.fonttype": "none", "font.size": 10, "svg.hashsalt": "reach"})
    figure = Figure(figsize=(11, 2.6), layout="constrained")
    names = list(medians)[::-1]
    for axes, (scenario, (title, _)) in zip(figure.subplots(1, 4, sharey=True), SCENARIOS.items(), strict=True):
        times = [statistics.median(medians[name][scenario]) for name in names]
        bars = axes.barh(names, times, color=["#0b7a75" if name == "Reach" else "#b8c0c7" for name in names])
        axes.bar_label(bars, [f"{each:,.0f}" if each >= 100 else f"{each:.1f}" for each in times], padding=3)
        axes.set(title=f"{title}, ms", xticks=[], xlim=(0, max(times) * 1.3))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(left=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
