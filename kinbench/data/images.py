"""Decodes an image file into upright 8-bit RGB."""

import warnings

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 80_000_000
# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


class UnreadableImage(Exception):
    pass


def read_image(path: str) -> Image.Image:
    try:
        with Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(file)
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage("empty, or not an image") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableImage(str(error)) from error
    if image.mode.startswith("I"):
        # Pillow clips 16-bit grey to 255 where it should scale.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def mean_colour(image: Image.Image) -> list[int]:
    return np.asarray(image.resize((1, 1), Image.Resampling.BOX))[0, 0].tolist()
