"""insightface's detector and five-point alignment."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from kinbench.errors import KinbenchError

# The datasets' crops are so tight that the detector finds them only when padded and small.
PADDING = 0.2
CROP_DETECTION_SIZE = 160
PHOTO_DETECTION_SIZE = 640
_ALIGNED_EYE_DISTANCE = 35


class Aligner:
    """Safe to call from several threads."""

    def __init__(self, detector: Path) -> None:
        import onnxruntime

        try:
            from insightface.model_zoo.scrfd import SCRFD
            from insightface.utils.face_align import norm_crop
        except ImportError as error:
            raise KinbenchError(
                f"insightface could not be loaded ({error}). On a server, run: "
                "pip install --force-reinstall --no-deps opencv-contrib-python-headless"
            ) from error
        warnings.filterwarnings("ignore", category=FutureWarning, module="insightface")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        try:
            session = onnxruntime.InferenceSession(detector, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise KinbenchError(f"{detector} is not a readable ONNX model: {error}") from error
        self._detector = SCRFD(str(detector), session, static_shape_sessions=False)
        if not self._detector.use_kps:
            raise KinbenchError(f"{detector} is not an SCRFD detector with landmarks.")
        self._warp = norm_crop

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
        return self._warp(np.asarray(padded.reduce(shrink)), (landmarks + 0.5) / shrink - 0.5, size)

    def _landmarks(self, image: Image.Image, size: int) -> np.ndarray | None:
        shrink = max(1, max(image.size) // (2 * size))
        bgr = np.asarray(image.reduce(shrink))[..., ::-1]
        landmarks = self._detector.detect(bgr, input_size=(size, size), max_num=1)[1]
        return (landmarks[0] + 0.5) * shrink - 0.5 if len(landmarks) else None
