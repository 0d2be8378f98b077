"""Decodes an image file into upright 8-bit RGB."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

from kinbench.files import refuse_lfs_pointer

MAX_PIXELS = 80_000_000
# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "HEIF", "AVIF")
# What white may be in a file of more than 8 bits.
_WHITES = np.array([1, 2**8 - 1, 2**12 - 1, 2**16 - 1, 2**24 - 1, 2**31 - 1, 2**32 - 1])

register_heif_opener(thumbnails=False)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


class UnreadableImage(Exception):
    pass


def read_image(path: str) -> Image.Image:
    try:
        with Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return upright_rgb(file)
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        refuse_lfs_pointer(path)
        kind = Path(path).suffix.removeprefix(".").upper()
        raise UnreadableImage(
            f"empty, damaged, or a kind of {kind} file that cannot be read. Save it as JPEG or PNG"
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise UnreadableImage(str(error)) from error


def upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    return (_in_8_bits(image) if image.mode[0] in "IF" else image).convert("RGB")


def _in_8_bits(grey: Image.Image) -> Image.Image:
    """Pillow would clip it to 255. The file does not say what white is, so its values must."""
    values = np.nan_to_num(np.asarray(grey, float), posinf=0, neginf=0)
    if grey.mode == "I" and values.min() < -(2**24):
        values %= 2**32  # Pillow reads unsigned numbers as signed.
    white = _WHITES[np.searchsorted(1.2 * _WHITES[:-1], values.max())]
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def mean_colour(image: Image.Image) -> list[int]:
    return np.asarray(image.resize((1, 1), Image.Resampling.BOX))[0, 0].tolist()
