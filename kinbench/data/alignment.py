"""Finds a face with an SCRFD detector and warps it onto ArcFace's five-point template.

The faces are those that the insightface package gives. That package is not used, because it
requires a build of OpenCV that cannot load on a server without libGL.
"""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from kinbench.errors import KinbenchError
from kinbench.files import refuse_lfs_pointer
from kinbench.onnx_session import open_session
from kinbench.template import TEMPLATE

# The datasets' crops are so tight that the detector finds them only when padded and small.
PADDING = 0.2
CROP_DETECTION_SIZE = 160
PHOTO_DETECTION_SIZE = 640
CHECK_SIZE = 96
# Of a face's width. FIW's aligned faces are about 2 pixels in 112 off the template, and its
# unaligned crops about 10.
MAX_OFFSET = 5 / 112
_ALIGNED_EYE_DISTANCE = 35
_STRIDES, _ANCHORS = (8, 16, 32), 2
_MIN_SCORE, _MAX_OVERLAP = 0.5, 0.4


class Aligner:
    """Safe to call from several threads."""

    def __init__(self, detector: Path) -> None:
        refuse_lfs_pointer(detector)
        self._session = open_session(detector, threads=1, log_level=3)
        # A score, a box and landmarks for each stride.
        if len(self._session.get_outputs()) != 3 * len(_STRIDES):
            raise KinbenchError(f"{detector} is not an SCRFD detector with landmarks.")

    def align(self, image: Image.Image, size: int) -> np.ndarray | None:
        """The largest, most central face, or None if none is found."""
        padded = ImageOps.expand(image, int(PADDING * max(image.size)))
        landmarks = self._landmarks(padded, CROP_DETECTION_SIZE)
        if landmarks is None and max(padded.size) > 2 * CROP_DETECTION_SIZE:
            landmarks = self._landmarks(padded, PHOTO_DETECTION_SIZE)
        if landmarks is None:
            return None
        # The warp samples without averaging, so a large face is shrunk first.
        eye_distance = float(np.linalg.norm(landmarks[0] - landmarks[1]))
        shrink = max(1, int(eye_distance / _ALIGNED_EYE_DISTANCE * 112 / size))
        return _warp(np.asarray(padded.reduce(shrink)), (landmarks + 0.5) / shrink - 0.5, size)

    def is_aligned(self, image: Image.Image) -> bool:
        """Whether aligning would hardly move the face. A quick look settles most images."""
        size = image.width
        for border, detection_size in ((0, CHECK_SIZE), (int(PADDING * size), CROP_DETECTION_SIZE)):
            landmarks = self._landmarks(ImageOps.expand(image, border), detection_size)
            if landmarks is not None:
                turn, shift = _fit(landmarks - border, size)
                moved = _template(size) * (turn - 1) + shift
                if np.abs(moved).mean() < MAX_OFFSET * size:
                    return True
        return False

    def _landmarks(self, image: Image.Image, size: int) -> np.ndarray | None:
        shrink = max(1, max(image.size) // (2 * size))
        pixels = np.asarray(image.reduce(shrink))
        scores, corners, landmarks = self._detect(pixels, size)
        extents = corners[:, 1] - corners[:, 0]
        boxes = np.hstack([corners[:, 0], extents])
        kept = np.array(cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0, _MAX_OVERLAP), int)
        if not len(kept):
            return None
        off_centre = corners.mean(1) - np.array(pixels.shape[1::-1]) // 2
        prominence = extents.prod(1) - 2 * (off_centre**2).sum(1)
        return (landmarks[kept[prominence[kept].argmax()]] + 0.5) * shrink - 0.5

    def _detect(self, pixels: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each likely face: its score, its box's two corners and its five landmarks."""
        feed = self._session.get_inputs()[0]
        size = feed.shape[-1] if isinstance(feed.shape[-1], int) else size
        height, width = (max(1, side * size // max(pixels.shape[:2])) for side in pixels.shape[:2])
        canvas = np.zeros((1, size, size, 3), np.float32)
        canvas[0, :height, :width] = cv2.resize(pixels, (width, height))
        outputs = self._session.run(None, {feed.name: (canvas.transpose(0, 3, 1, 2) - 127.5) / 128})
        found = []
        for level, stride in enumerate(_STRIDES):
            scores, to_sides, to_landmarks = outputs[level :: len(_STRIDES)]
            likely = np.flatnonzero(scores >= _MIN_SCORE)
            row, column = divmod(likely // _ANCHORS, size // stride)
            anchors = np.stack([column, row], axis=1)[:, None]
            corners = anchors + to_sides.reshape(-1, 2, 2)[likely] * [[-1], [1]]
            landmarks = anchors + to_landmarks.reshape(-1, 5, 2)[likely]
            scale = stride * len(pixels) / height
            found.append((scores.ravel()[likely], corners * scale, landmarks * scale))
        scores, corners, landmarks = map(np.concatenate, zip(*found, strict=True))
        return scores, corners, landmarks


def _template(size: int) -> np.ndarray:
    # ArcFace's crops of 128 and 256 pixels show more of the head than those of 112 and 224.
    points = np.array(TEMPLATE) @ [1, 1j]
    return (points + 8) * size / 128 if size % 128 == 0 else points * size / 112


def _fit(landmarks: np.ndarray, size: int) -> np.ndarray:
    """As complex numbers, the best rotation, scaling and shift are a straight line's fit."""
    return np.polyfit(landmarks @ [1, 1j], _template(size), 1)


def _warp(pixels: np.ndarray, landmarks: np.ndarray, size: int) -> np.ndarray:
    turn, shift = _fit(landmarks, size)
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    return cv2.warpAffine(pixels, matrix, (size, size))
