"""Draws figures as self-contained SVG that reads without colour vision."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours. Each series also has its own marker and dashes.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS, _DASHES = "os^DvPX*", ("-", "--", "-.", ":")
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kinbench",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


def series(number: int, *, line: bool = False) -> dict[str, Any]:
    colour = _COLOURS[number % len(_COLOURS)]
    if line:
        return {"color": colour, "linestyle": _DASHES[number % len(_DASHES)]}
    return {"color": colour, "marker": _MARKERS[number % len(_MARKERS)], "linestyle": "none"}


def figure(
    draw: Callable[[Axes], object], mark: str, *, height: float = 3.6, left: float = 0.14
) -> str:
    """A data URL. `mark`, such as 'synthetic', is drawn in so that it travels with the plot."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # Text stays text in the SVG, and the reader's fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas = Figure(figsize=(5.2, height))
        axes = canvas.add_axes((left, 0.55 / height, 0.97 - left, 1 - 1.15 / height))
        draw(axes)
        if labels := axes.get_legend_handles_labels()[1]:
            canvas.legend(
                loc="upper center", ncols=min(len(labels), 4), columnspacing=1, handletextpad=0.4
            )
        canvas.text(0.005, 0.005, mark, fontsize=7, color="#555")
        canvas.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
