"""Turn the figures of `compare.py --json` into the tables and the chart of docs/performance.md."""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from engines import ALL_PEERS, EAGER_PEERS

NAMES = {
    "numpy": "NumPy",
    "tape": "tape",
    "tape-fn": "`tape.function`",
    "torch": "PyTorch",
    "autograd": "autograd",
    "jax-jit": "`jax.jit`",
    "torch-compile": "`torch.compile`",
}
CONTESTS = [
    (
        "tape",
        EAGER_PEERS,
        ["numpy", "tape", "torch", "autograd"],
        "Plain tape, against PyTorch and autograd",
    ),
    (
        "tape-fn",
        ALL_PEERS,
        ["tape-fn", "jax-jit", "torch-compile"],
        "tape.function, against compilers too",
    ),
]


def pairs(rows, ours, peers):
    """For each workload that both ran, our figures and the fastest peer's."""
    found = {}
    for workload, row in rows.items():
        ran = [row[peer] for peer in peers if "ms" in row.get(peer, {})]
        if ran and "ms" in row.get(ours, {}):
            found[workload] = row[ours], min(ran, key=lambda cell: cell["ms"])
    return found


def ratios(found):
    return {workload: ours["ms"] / peer["ms"] for workload, (ours, peer) in found.items()}


def milliseconds(cell):
    if "ms" not in cell:
        return ""
    return f"{cell['ms']:.0f}" if cell["ms"] >= 100 else f"{cell['ms']:#.3g}"


def table(rows, found, shown):
    head = [f"{NAMES[engine]}, ms" for engine in shown]
    head += ["Ratio", "First call, s", "MiB", "That peer's MiB"]
    lines = [f"| Workload | {' | '.join(head)} |", "|---|" + "--:|" * len(head)]
    for workload, ratio in ratios(found).items():
        ours, peer = found[workload]
        cells = [milliseconds(rows[workload].get(engine, {})) for engine in shown]
        cells += [f"{ratio:.2f}", f"{ours['first_ms'] / 1e3:.2f}"]
        cells += [f"{ours['mib']:.0f}", f"{peer['mib']:.0f}"]
        lines.append(f"| {workload} | {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(panels, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tape", "font.size": 9})
    figure, axes = plt.subplots(
        1, len(panels), figsize=(4.3 * len(panels), 3.8), squeeze=False, layout="constrained"
    )
    longest = max(1, *[ratio for found in panels.values() for ratio in found.values()])
    for ax, (title, found) in zip(axes[0], panels.items(), strict=True):
        found = found | {"geometric mean": statistics.geometric_mean(found.values())}
        colours = ["#6f9fd0"] * (len(found) - 1) + ["#1f4e79"]
        bars = ax.barh(list(found), list(found.values()), color=colours)
        ax.bar_label(bars, fmt="%.2f", padding=3, bbox={"color": "white", "pad": 0.5})
        ax.axvline(1, color="#b04030", linewidth=1, zorder=0)
        ax.set(title=title, xlim=(0, longest * 1.15), xlabel="Time, over the fastest peer's")
        ax.invert_yaxis()
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    rows, panels = json.loads(options.figures.read_text()), {}
    for ours, peers, shown, title in CONTESTS:
        if found := pairs(rows, ours, peers):
            print(f"\n{table(rows, found, shown)}")
            panels[title] = ratios(found)
    if panels:
        chart(panels, options.chart)
    else:
        print("\nThere is nothing to compare with. Install torch, jax or autograd.")


if __name__ == "__main__":
    main()
