"""The context control: how alike two images are at their borders, where the face is not.

Relatives' pictures often share a camera, a light and a decade, and a method can learn those.
"""

import numpy as np
import pandas as pd

# Pair tables hold what the control knows in columns whose names start with this.
CONTEXT = "context_"
_BORDER = 0.1
_PAIRS_TO_FIT = 100_000
_RIDGE = 0.05
_LUMA_AND_TINT = np.array(
    [[0.299, 0.5, -0.169], [0.587, -0.419, -0.331], [0.114, -0.081, 0.5]], np.float32
)


def border_features(images: np.ndarray) -> np.ndarray:
    """Colour, tint, contrast and sharpness of the left, right and top edges of N×H×H×3 images.

    The bottom edge is left out, because an aligned face's chin reaches it.
    """
    width = max(round(_BORDER * images.shape[1]), 1)
    edges = [images[:, :, :width], images[:, :, -width:], images[:, :width].swapaxes(1, 2)]
    planes = np.moveaxis(np.concatenate(edges, axis=2) @ _LUMA_AND_TINT, -1, 0).copy()
    mean, spread = planes.mean((2, 3)), planes.std((2, 3))
    sharpness = np.abs(np.diff(planes[0], 2, axis=1)).mean((1, 2))
    return np.vstack(
        [mean, mean[1:] / (mean[0] + 10), np.log(0.5 + np.vstack([spread, sharpness]))]
    ).T


def border_distances(features: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.sqrt(np.abs(features[first] - features[second]))


def context_weights(distances: np.ndarray, label: np.ndarray) -> np.ndarray:
    """A linear discriminant: `distances @ weights` is higher for kin."""
    every = 1 + len(label) // _PAIRS_TO_FIT
    rows = np.random.RandomState(0).permutation(len(label))[::every]
    centred = distances[rows] - distances[rows].mean(0, dtype=float)
    scatter = centred.T @ centred
    return np.linalg.solve(
        scatter + np.diag(_RIDGE * scatter.diagonal() + 1e-6), centred.T @ label[rows]
    )


def context_scores(
    pairs: pd.DataFrame, features: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """A score for each of one fold's pairs, fitted on the validation pairs of its view."""
    scores = np.zeros(len(pairs), np.float32)
    label, fitting = pairs["label"].to_numpy(), pairs["role"].eq("validation").to_numpy()
    for rows in pairs.groupby("view").indices.values():
        if (fit := fitting[rows]).any():
            distances = border_distances(features, first[rows], second[rows])
            scores[rows] = distances @ context_weights(distances[fit], label[rows][fit])
    return scores
