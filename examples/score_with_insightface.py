"""Embeds the faces that `kinbench pairs --faces` wrote, with insightface and without kinbench.

python score_with_insightface.py MODEL.onnx FOLDER
"""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np
from insightface.model_zoo import get_model

model_file, folder = sys.argv[1], Path(sys.argv[2])
model = get_model(model_file, providers=["CPUExecutionProvider"])
with (folder / "pairs.csv").open(encoding="utf-8", newline="") as file:
    names = sorted({name for row in csv.DictReader(file) for name in row.values()})
vectors = [model.get_feat(cv2.imread(str(folder / "faces" / name))) for name in names]
np.savez(folder / "embeddings.npz", names=names, embeddings=np.concatenate(vectors))
