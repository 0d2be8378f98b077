"""Decoding, the face store and downloads."""

import hashlib
import io
import json
import zipfile
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

import kinbench
from helpers import serving, write_image
from kinbench import KinbenchError, Spec
from kinbench.backbones import packs
from kinbench.data import alignment, store
from kinbench.data.images import UnreadableImage, read_image
from kinbench.data.root import blob_id
from kinbench_protocols.kinrace import KinRace

RED, BLUE = (200, 30, 30), (30, 30, 200)


def two_colours(size=(40, 60)):
    image = Image.new("RGB", size, BLUE)
    image.paste(RED, (0, 0, size[0], size[1] // 2))
    return image


def halves(file):
    image = read_image(str(file))
    return np.array([image.getpixel((image.width // 2, y * image.height // 4)) for y in (1, 3)])


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("CMYK", "a.jpg"),
        ("RGBA", "a.png"),
        ("P", "a.png"),
        ("RGB", "顔 é.JPG"),
        ("RGB", "IMG_1.HEIC"),
        ("RGB", "a.avif"),
        ("RGBA", "a.tif"),
    ],
)
def test_colour_modes_give_the_same_picture(tmp_path, mode, name):
    two_colours().convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    np.testing.assert_allclose(halves(tmp_path / name), [RED, BLUE], atol=4)


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.png", np.uint8, 255),
        ("a.png", np.uint16, 2**16 - 1),
        ("a.tif", np.uint16, 2**12 - 1),
        *(("a.tif", np.int32, white) for white in (255, 2**16 - 1, 2**31 - 1)),
        ("a.tif", np.uint32, 2**32 - 1),
        *(("a.tif", np.float32, white) for white in (1, 255)),
    ],
)
def test_grey_of_any_depth(tmp_path, name, dtype, white):
    values = np.repeat([100, 200], 32).reshape(8, 8) / 255 * white
    cv2.imwrite(str(tmp_path / name), values.astype(dtype))
    np.testing.assert_allclose(halves(tmp_path / name), [[100] * 3, [200] * 3], atol=1)


def test_a_format_that_cannot_be_read_is_named(tmp_path):
    cv2.imwrite(str(tmp_path / "a.tiff"), np.ones((8, 8, 3), np.float32))
    with pytest.raises(UnreadableImage, match="a kind of TIFF file that cannot be read"):
        read_image(str(tmp_path / "a.tiff"))


def test_a_large_rotated_photograph_comes_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    two_colours((2337, 2931)).rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_allclose(halves(tmp_path / "a.jpg"), [RED, BLUE], atol=4)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 9000 9000 255\n")
    with pytest.raises(UnreadableImage, match="limit of 80,000,000"):
        read_image(str(tmp_path / "a.ppm"))


def load(folder, detector=None):
    files = {file.name: str(file) for file in folder.glob("*.png")}
    digests = {name: store.image_id(file) for name, file in files.items()}
    return store.load_faces(
        files,
        digests,
        size=112,
        align="auto",
        find_detector=lambda: detector,
        check_aligned=bool(detector),
    )


def pixels(faces, name):
    return faces.take(np.array([faces.number[name]]))[0]


def test_the_store_decodes_once_and_follows_content(tmp_path, monkeypatch):
    monkeypatch.setenv("KINBENCH_CACHE", str(tmp_path / "cache"))
    decoded = []
    monkeypatch.setattr(store, "read_image", lambda file: decoded.append(file) or read_image(file))
    for seed in (1, 1, 2):
        write_image(tmp_path / "a.png", seed, (112, 112))
        assert np.array_equal(pixels(load(tmp_path), "a.png"), Image.open(tmp_path / "a.png"))
    assert len(decoded) == 2


def swap_two_faces(content):
    index = json.loads(content)
    return json.dumps(index | {"faces": index["faces"][::-1]}).encode()


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        ("*.npy", lambda content: content[:200]),
        ("*.npy", lambda content: content[:-5000] + bytes(5000)),
        ("*.npy", lambda content: content[:-1] + bytes([content[-1] ^ 1])),
        ("*.json", swap_two_faces),
        ("*.json", lambda content: content[:30]),
        ("*.json", lambda content: b"[]"),
    ],
)
def test_a_damaged_store_is_noticed_and_rebuilt(tmp_path, monkeypatch, capsys, files, damage):
    monkeypatch.setenv("KINBENCH_CACHE", str(tmp_path / "cache"))
    for seed, name in enumerate(("a.png", "b.png")):
        write_image(tmp_path / name, seed, (112, 112))
    load(tmp_path)
    for file in (tmp_path / "cache").rglob(files):
        file.write_bytes(damage(file.read_bytes()))
    for complaints in (1, 0):
        faces = load(tmp_path)
        assert capsys.readouterr().err.count("is damaged") == complaints
        for name in ("a.png", "b.png"):
            assert np.array_equal(pixels(faces, name), Image.open(tmp_path / name))


class DotFinder:
    """Stands in for SCRFD's network. It finds a face whose left eye is a white dot."""

    def __init__(self, *_):
        pass

    def get_inputs(self):
        return [SimpleNamespace(name="pixels", shape=[1, 3, "?", "?"])]

    def get_outputs(self):
        return range(9)

    def run(self, _, feed):
        [pixels] = feed["pixels"]
        anchors = [2 * (len(pixels[0]) // stride) ** 2 for stride in (8, 16, 32)]
        outputs = [np.zeros((count, width)) for width in (1, 4, 10) for count in anchors]
        rows, columns = np.nonzero(pixels.min(0) > 0.5)
        if len(rows):
            # The first anchor is at the origin, and its distances are in strides of 8.
            template = np.array(alignment.TEMPLATE) @ [1, 1j]
            points = template - template[0] + columns.mean() + rows.mean() * 1j
            outputs[0][0], outputs[3][0] = 0.9, (0, 0, 9, 9)
            outputs[6][0] = np.column_stack([points.real, points.imag]).ravel() / 8
        return outputs


def test_unaligned_faces_are_warped_to_the_template_and_misses_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession", DotFinder)
    for name, (size, x, y) in {
        "wide": ((150, 130), 70, 30),
        "off": ((112, 112), 25, 35),
        "on": ((112, 112), 38, 52),
    }.items():
        dotted = Image.new("RGB", size, RED)
        dotted.paste((255, 255, 255), (x - 3, y - 3, x + 4, y + 4))
        dotted.save(tmp_path / f"{name}.png")
    Image.new("RGB", (64, 64), BLUE).save(tmp_path / "blank.png")
    (tmp_path / "detector").write_text("stand-in")
    faces = load(tmp_path, detector=tmp_path / "detector")
    assert faces.counts() == {"passed_through": 1, "aligned": 2, "not_detected": 1, "resized": 0}
    assert np.array_equal(pixels(faces, "on.png"), Image.open(tmp_path / "on.png"))
    for name in ("wide.png", "off.png"):
        assert pixels(faces, name)[52, 38].tolist() == [255, 255, 255]
        assert pixels(faces, name)[80, 60].tolist() == list(RED)


def test_pretrained_weights_never_take_faces_on_trust(root, tmp_path, monkeypatch):
    for seed, file in enumerate(root.rglob("*.jpg")):
        write_image(file, seed, (112, 112))
    monkeypatch.setenv("KINBENCH_CACHE", str(tmp_path / "cache"))
    with serving({}) as url:
        monkeypatch.setattr(packs, "RELEASE_URL", url)
        with pytest.raises(
            KinbenchError, match="--detector or, if they are aligned, pass --align never"
        ):
            kinbench.data.prepare("fiw", root, backbone="weights.pth")
        assert kinbench.data.prepare("fiw", root, backbone="random:tiny")["passed_through"] == 112


def test_the_real_detector_tells_aligned_faces_from_resized_ones(real_data, buffalo_s):
    aligner = alignment.Aligner(packs.pack_model(str(buffalo_s), "detector"))
    shares = [
        np.mean(
            [
                aligner.is_aligned(read_image(str(file)).resize((112, 112)))
                for file in sorted((real_data / folder).rglob("*.jpg"))[::20]
            ]
        )
        for folder in ("Validation", "Test")
    ]
    assert shares == pytest.approx([1, 0], abs=0.02)


def test_the_real_detector_aligns_any_size_alike(real_data, buffalo_s):
    aligner = alignment.Aligner(packs.pack_model(str(buffalo_s), "detector"))
    face = read_image(str(real_data / "Test/test-faces/face1.jpg"))
    small, large = (aligner.align(image, 112) for image in (face, face.resize((2337, 2683))))
    assert np.abs(small.astype(int) - large).mean() < 12


@pytest.mark.parametrize("served", [(b"a b fs", 11), (b"a b fs 0 C\n", 11), (b"a b fs", 6)])
def test_a_cut_off_or_wrong_list_is_never_kept(tmp_path, monkeypatch, served):
    right = b"a b fs 1 C\n"
    files = {"/test.txt": served}
    with serving(files) as url:
        listed = {"paths": ["test.txt"], "url": f"{url}/test.txt", "blob": blob_id(right)}
        monkeypatch.setattr(KinRace, "spec", Spec.model_validate({"lists": {"test": listed}}))
        with pytest.raises(KinbenchError, match=r"cut off|Could not download"):
            kinbench.data.lists("kinrace", tmp_path)
        assert list(tmp_path.iterdir()) == []
        files["/test.txt"] = (right, len(right))
        assert [file.read_bytes() for file in kinbench.data.lists("kinrace", tmp_path)] == [right]
        (tmp_path / "test.txt").write_text("my own")
        assert kinbench.data.lists("kinrace", tmp_path) == []
        assert (tmp_path / "test.txt").read_text() == "my own"


def test_a_pack_is_checked_and_unpacked_from_any_depth(tmp_path, monkeypatch):
    monkeypatch.setenv("KINBENCH_CACHE", str(tmp_path))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        zipped.writestr("pack/det_1.onnx", "detector")
        zipped.writestr("pack/net.onnx", "recogniser")
    content = archive.getvalue()
    monkeypatch.setitem(
        packs.PACKS,
        "pack",
        packs.Pack("", "det_1.onnx", "net.onnx", hashlib.sha256(content).hexdigest()),
    )
    files = {"/pack.zip": (content[:-9], len(content) - 9)}
    with serving(files) as url:
        monkeypatch.setattr(packs, "RELEASE_URL", url)
        with pytest.raises(KinbenchError, match="Nothing was kept"):
            packs.pack_model("pack", "recogniser")
        files["/pack.zip"] = (content, len(content))
        assert packs.pack_model("pack", "recogniser").read_text() == "recogniser"
    assert packs.pack_model("pack", "detector").read_text() == "detector"
