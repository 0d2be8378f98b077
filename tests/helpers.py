"""Made-up data, plugins and servers that several test files use."""

import http.server
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import product

import numpy as np
import pandas as pd
from PIL import Image
from scipy.io import savemat
from typer.testing import CliRunner

import kinbench
from kinbench import registry
from kinbench.cli.main import app
from kinbench_protocols import kinfacew

COMMAND = [sys.executable, "-m", "kinbench"]
RACES = ("African", "Asian", "Caucasian", "Indian")
MEMBERS = {"fs": (1, 3), "fd": (1, 4), "ms": (2, 3), "md": (2, 4)}
FAMILIES = {"train": range(1, 13), "val": range(21, 29), "test": range(31, 39)}
FOLDERS = {"train": "Train/train-faces", "val": "Validation/val-faces", "test": "Test/test-faces"}
# The trained baselines. Between them, two of KFC's variants have every part of the other four.
DISTINCT_METHODS = [
    name
    for name in registry.built_in("method")
    if name in ("kfc-multitask", "kfc-adversarial") or not name.startswith(("kfc", "cosine"))
]
TINY = {"backbone": "random:tiny", "device": "cpu", "align": "never"}


def cli(*words, check=True, **options):
    done = subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def in_process(*words):
    """The command without the seconds that starting Python takes. A mistake raises its error."""
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def skip_plots(patch):
    patch.setattr("kinbench.report.html.plots_of", lambda *_: [])
    patch.setattr("kinbench.runs.folds.project", lambda *_: None)


def install(site, package, group, entries):
    """What pip leaves behind, without a build or a network."""
    (info := site / f"{package.replace('-', '_')}-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))


def write_image(path, seed, size=(16, 16)):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.RandomState(seed).randint(0, 256, (4, 4, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize(size).save(path)


def fiw_face(part, family, member):
    if part == "test":
        return f"face{10 * family + member}.jpg"
    return f"F{family:04}/MID{member}/P{10 * family + member:05}_face0.jpg"


def fiw_rows(part):
    """(first, second, relation, label, first family, second family), without the top folders."""
    families, rows = list(FAMILIES[part]), []
    for (place, family), (relation, (parent, child)) in product(
        enumerate(families), MEMBERS.items()
    ):
        for other in [family] if part == "train" else [family, families[place - 1]]:
            faces = fiw_face(part, family, parent), fiw_face(part, other, child)
            rows.append((*faces, relation, int(other == family), family, other))
    return rows


def write_fiw_images(root, folders=FOLDERS):
    for part, families in FAMILIES.items():
        for family, member in product(families, range(1, 5)):
            write_image(root / folders[part] / fiw_face(part, family, member), 10 * family + member)


def write_teamcnu(root, folders=FOLDERS, suffix=""):
    write_fiw_images(root, folders)
    (root / "sample0").mkdir()
    for name, part in {
        "train_sort": "train",
        "val_choose": "val",
        "val": "val",
        "test": "test",
    }.items():
        folder = folders[part]
        lines = [
            f"{i} {folder}/{a} {folder}/{b} {tag} {label}\n"
            for i, (a, b, tag, label, *_) in enumerate(fiw_rows(part))
        ]
        (root / f"sample0/{name}{suffix}.txt").write_text("".join(lines))
    return root


def write_kinrace(root):
    write_fiw_images(root)
    lists = root / "data_files/aligned_dataset/mixed_dataset"
    lists.mkdir(parents=True)
    parts = {"train": "train", "val_choose_cross": "val", "val_cross": "val", "test_cross": "test"}
    for name, part in parts.items():
        lines = []
        for a, b, tag, label, one, other in fiw_rows(part):
            races = "AC"[one % 2] if label else f"{'AC'[one % 2]}&{'AC'[other % 2]}"
            lines.append(f"{FOLDERS[part]}/{a} {FOLDERS[part]}/{b} {tag} {label} {races}")
        (lists / f"mixed_dataset_{name}.txt").write_bytes("\r\n".join(lines).encode())
    return root


def triples(part):
    families = list(FAMILIES[part])
    for (place, family), (tag, child) in product(enumerate(families), {"FMS": 3, "FMD": 4}.items()):
        for other in (family, families[place - 1]):
            faces = [(family, 1), (family, 2), (other, child)]
            paths = (f"./{FOLDERS[part]}/{fiw_face(part, *face)}" for face in faces)
            yield *paths, tag, int(other == family)


def write_triples(root):
    (root / "Track2/sample0").mkdir(parents=True)
    lines = [" ".join(map(str, row)) + "\n" for row in triples("val")]
    (root / "Track2/sample0/val.txt").write_text("".join(lines))
    return root


def write_kinfacew(top):
    (top / "meta_data").mkdir(parents=True)
    for place, (tag, folder) in enumerate(kinfacew.FOLDERS.items()):
        for number, member in product(range(10), (1, 2)):
            file = top / f"images/{folder}/{tag}_{number:03}_{member}.jpg"
            write_image(file, 100 * place + 10 * number + member)
        rows = [
            (
                number // 2 + 1,
                int(child == number),
                f"{tag}_{number:03}_1.jpg",
                f"{tag}_{child:03}_2.jpg",
            )
            for number in range(10)
            for child in (number, number ^ 1)
        ]
        savemat(top / f"meta_data/{tag}_pairs.mat", {"pairs": np.array(rows, dtype=object)})


def write_every_dataset(root):
    """UB KinFace has no list, so it needs only its folder."""
    (root / "UB_KinFace/KinFace_V2").mkdir(parents=True)
    for name in ("KinFaceW-I", "KinFaceW-II"):
        write_kinfacew(root / name)
    return write_triples(write_kinrace(write_teamcnu(root)))


def scored_pairs(name, families=48, seed=0, groups=RACES, most=12):
    """Kin pairs of uneven families, with non-kin pairs that mix the groups, and noisy scores."""
    random = np.random.RandomState(seed)
    rows = [
        (
            f"{name}{family}/a{i}.jpg",
            f"{name}{family}/b{i}.jpg",
            ("fs", "md")[i % 2],
            groups[family % len(groups)],
            *[f"{name}{family}"] * 2,
        )
        for family in range(families)
        for i in range(random.randint(most // 2, most))
    ]
    columns = ["first", "second", "relation", "group", "first_family", "second_family"]
    kin = kinbench.pair_table(pd.DataFrame(rows, columns=columns).assign(label=True))
    pairs = kinbench.with_non_kin(kin, seed=seed, match=["relation"])
    score = (pairs["label"] + random.randn(len(pairs))).round(3)
    return pairs[[*columns, "second_group", "label"]].assign(score=score)


def plugin(folder, body="pass", name="Mine", base="TeamCNU"):
    """A lone file with a subclass of a baseline, and its reference."""
    lines = [
        "import numpy, torch, kinbench",
        "from kinbench_baselines.cosine import Cosine",
        "from kinbench_baselines.teamcnu import TeamCNU",
        f"class {name}({base}):",
        *(f"    {line}" for line in body.splitlines()),
    ]
    (folder / f"{name.lower()}.py").write_text("\n".join(lines) + "\n")
    return f"{folder / name.lower()}.py:{name}"


@contextmanager
def serving(files):
    """A loopback server of {path: (bytes, the length that it claims)}."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content, claimed = files.get(self.path, (b"", 0))
            self.send_response(200 if self.path in files else 404)
            self.send_header("Content-Length", str(claimed))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
