"""Made-up faces and lists of real sizes, and kinbench set up to work on them."""

import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

import kinbench
from kinbench.backbones.catalogue import find_backbone
from kinbench.data.store import image_id, load_faces
from kinbench.engine.device import Device
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.methods import build, configure, load_method
from kinbench.engine.scoring import Scorer

RFIW_FACES, RFIW_PAIRS = 5226, 39_743
# The default, and float32 where that is another.
CPU_PRECISIONS = sorted({Device.choose("cpu").precision, "float32"})
RACES = np.array(["African", "Asian", "Caucasian", "Indian"])


def seconds(work, repeat=1):
    return min(timeit.repeat(work, number=1, repeat=repeat))


def write_faces(folder, count):
    random, files = np.random.RandomState(0), [f"{folder}/{n}.jpg" for n in range(count)]
    for file in files:
        Image.fromarray(random.randint(0, 256, (14, 14, 3), np.uint8)).resize((112, 112)).save(file)
    return files


def pairs_over(files, count):
    """Kin pairs, 25 faces to a family, that use every face."""
    first = np.arange(count) % len(files)
    within = np.random.RandomState(0).randint(0, 25, count)
    family, names = first // 25, np.array(files)
    second = np.minimum(25 * family + within, len(files) - 1)
    columns = {"first": names[first], "second": names[second], "group": RACES[family % 4]}
    families = dict.fromkeys(("first_family", "second_family"), family.astype(str))
    return kinbench.pair_table(pd.DataFrame(columns | families).assign(label=True))


def stored(files, device):
    digests = {file: image_id(file) for file in files}
    named = dict(zip(files, files, strict=True))
    return DeviceFaces(
        load_faces(named, digests, size=112, align="never", find_detector=None), device
    )


def scorer(name, backbone, faces):
    """A method at its paper's settings."""
    method = load_method(name)[1]
    config = configure(name, method, {}, quick=False, from_scratch=False)
    info = kinbench.TrainingInfo(len(faces.store), 200, len(RACES))
    return Scorer(build(method, config, find_backbone(backbone), info, faces.device, 0), faces)


def wait_for(device):
    if device == "cuda":
        torch.cuda.synchronize()


def write_protocol(folder, faces, pairs):
    """A user's protocol with FIW's paths, 50 faces to a family, and files of scores for it."""
    number, random = np.arange(faces), np.random.RandomState(0)
    names = np.array([f"F{n // 50:04}/MID{n // 10 % 5}/P{n:06}_face0.jpg" for n in number])
    for name, file in zip(names, write_faces(folder, faces), strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Path(file).rename(folder / name)
    roles = ("train", "validation", "test")
    for role, own in zip(roles, np.array_split(number.reshape(-1, 50), 3), strict=True):
        first = random.choice(own.ravel(), pairs // 6)
        second = first // 50 * 50 + (first + random.randint(10, 41, len(first))) % 50
        kin = {"first": names[first], "second": names[second], "group": RACES[first // 50 % 4]}
        kin |= {"relation": random.choice(["fs", "fd", "ms", "md"], len(first)), "label": True}
        table = kinbench.with_non_kin(kinbench.pair_table(kin), seed=0, match=["relation"])
        table["score"] = table["label"] + random.randn(len(table))
        table[[*kin, "second_group", "score"]].to_csv(folder / f"{role}.csv", index=False)
    lists = "".join(f'{role} = "{role}.csv"\n' for role in roles)
    (folder / "album.toml").write_text(f"[lists]\n{lists}")
    return folder / "album.toml"
