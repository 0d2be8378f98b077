"""DET curves: false non-matches against false matches, on the scale of a normal distribution."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy.special import ndtr, ndtri

from kinbench.report.figures import series
from kinbench.stats.roc import Roc

_TICKS = np.array([1, 5, 20, 50, 80, 95])
_LIMITS = ndtri([0.005, 0.98])
_FMR = ndtr(np.linspace(_LIMITS[0], _LIMITS[1], 200))


def draw_det(axes: Axes, seeds: Sequence[pd.DataFrame], number: int) -> Artist:
    """Seeds' scores may be on different scales, so it is their curves that are averaged."""
    fnmr = np.full(len(_FMR), np.nan)
    if seeds[0]["label"].nunique() == 2:
        curves = (Roc.of(each["label"].to_numpy(), each["margin"].to_numpy()) for each in seeds)
        fnmr = np.mean([np.interp(_FMR, roc.fpr, 1 - roc.tpr) for roc in curves], axis=0)
    return axes.plot(ndtri(_FMR), ndtri(fnmr.clip(1e-4, 1 - 1e-4)), **series(number, line=True))[0]


def label_det(axes: Axes, *, leftmost: bool = True) -> None:
    names = list(map(str, _TICKS))
    axes.set_xticks(ndtri(_TICKS / 100), names)
    axes.set_yticks(ndtri(_TICKS / 100), names if leftmost else [])
    axes.set(xlim=_LIMITS, ylim=_LIMITS, xlabel="False matches (%)")
    axes.set_ylabel("False non-matches (%)" * leftmost)
    axes.grid()
