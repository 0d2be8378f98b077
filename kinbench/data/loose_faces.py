"""Images that belong to no dataset: paths, PIL images or arrays, aligned when they are needed."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kinbench.data.images import UnreadableImage, read_image, upright_rgb
from kinbench.errors import KinbenchError

# One image, several, or an array of N×H×W×3.
type Images = Any


class LooseFaces:
    """An image that is given twice is decoded and encoded once."""

    def __init__(self, size: int, crop: Callable[[Image.Image], np.ndarray]) -> None:
        self.size, self._crop = size, crop
        self.number: dict[str, int] = {}
        self._images: list[Any] = []

    def __len__(self) -> int:
        return len(self._images)

    def add(self, images: Images) -> list[str]:
        """A name for each image."""
        one = isinstance(images, str | Path | Image.Image) or _is_one_array(images)
        each_image: Iterable[Any] = [images] if one else images
        return [self._add(image) for image in each_image]

    def _add(self, image: Any) -> str:
        name = f"file {image}" if isinstance(image, str | Path) else f"object {id(image)}"
        if self.number.setdefault(name, len(self)) == len(self):
            self._images.append(image)
        return name

    def take(self, numbers: np.ndarray) -> np.ndarray:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            return np.stack(list(pool.map(lambda n: self._crop(_rgb(self._images[n])), numbers)))


def _is_one_array(images: Any) -> bool:
    shape = getattr(images, "shape", ())
    return len(shape) in (2, 3)


def _rgb(image: Any) -> Image.Image:
    if isinstance(image, str | Path):
        try:
            return read_image(str(Path(image).expanduser()))
        except UnreadableImage as error:
            raise KinbenchError(f"{image} cannot be read: {error}.") from error
    if not isinstance(image, Image.Image):
        pixels = np.asarray(image)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
            raise KinbenchError(
                f"An image as an array must be uint8 RGB, height×width×3. This is {pixels.dtype} "
                f"of shape {pixels.shape}."
            )
        image = Image.fromarray(pixels)
    return upright_rgb(image)
