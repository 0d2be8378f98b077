"""Opens an ONNX file in onnxruntime, on the CPU."""

import os
from pathlib import Path
from typing import Any

from kinbench.errors import KinbenchError


def open_session(path: Path, *, threads: int, log_level: int) -> Any:
    # Otherwise onnxruntime reports its use to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, log_level
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise KinbenchError(f"{path} is not a readable ONNX model: {error}") from error
