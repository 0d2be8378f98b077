"""Networks from timm and transformers, each with its own input size and normalisation."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from kinbench.backbones.hub import PREPROCESSOR
from kinbench.backbones.layers import Pixels
from kinbench.backbones.wrapped import Wrapped
from kinbench.errors import KinbenchError, examples

_BICUBIC = 3  # In Pillow's numbering, which transformers stores.


class _Timm(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.model.forward_features(pixels)
        return self.model.forward_head(features, pre_logits=True), features


class _Transformers(nn.Module):
    """`projection` takes a vision-language model's image tower into the shared space."""

    def __init__(self, model: nn.Module, projection: nn.Module, *, pooled: bool) -> None:
        super().__init__()
        self.model, self.projection, self.pooled = model, projection, pooled

    def forward(self, pixels: Tensor) -> list[Tensor]:
        output = self.model(pixel_values=pixels)
        vector = output.get("pooler_output") if self.pooled else None
        return [*([] if vector is None else [self.projection(vector)]), output.last_hidden_state]


def load_from_library(library: str, folder: Path) -> Wrapped:
    try:
        module = import_module(library)
    except ImportError as error:
        raise KinbenchError(
            f"This backbone needs {library} ({error}). In kinbench's clone, run: "
            "pip install '.[backbones]'"
        ) from error
    try:
        return (_from_timm if library == "timm" else _from_transformers)(module, folder)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        if "custom code" in reason:
            reason = "it needs its repository's own code, which kinbench never runs"
        raise KinbenchError(
            f"{library} cannot load {folder} as an image model: {reason}"
        ) from error


def _from_timm(timm: Any, folder: Path) -> Wrapped:
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    data = timm.data.resolve_model_data_config(model)
    resampling = "bicubic" if data["interpolation"] == "bicubic" else "bilinear"
    mean, std = (np.multiply(data[key], 255).tolist() for key in ("mean", "std"))
    pixels = Pixels(data["input_size"][-1], mean=mean, std=std, resampling=resampling)
    return Wrapped(_Timm(model), pixels)


def _from_transformers(transformers: Any, folder: Path) -> Wrapped:
    # It would report each classifier that is left out. Weights that are missing are refused below.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, found = transformers.AutoModel.from_pretrained(
        folder,
        trust_remote_code=False,
        use_safetensors=True,
        dtype="float32",
        output_loading_info=True,
    )
    # A classifier's checkpoint has no pooler, and its class token is the embedding.
    missing = sorted(found["missing_keys"])
    if untrained := [key for key in missing if not key.startswith("pooler.")]:
        raise ValueError(f"it has no weights for {examples(untrained, 3)}.")
    network = _Transformers(
        getattr(model, "vision_model", model),
        getattr(model, "visual_projection", nn.Identity()),
        pooled=not missing,
    )
    stated = json.loads((folder / PREPROCESSOR).read_bytes())
    return Wrapped(network, _pixels_of(stated))


def _pixels_of(stated: dict[str, Any]) -> Pixels:
    """A face is a crop already, so it is resized to the size that the model's own crop has."""
    size = (stated.get("do_center_crop") and stated.get("crop_size")) or stated["size"]
    if isinstance(size, dict):
        size = size.get("height") or size["shortest_edge"]
    white = 1 / stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1
    scaling = (
        (stated["image_mean"], stated["image_std"]) if stated.get("do_normalize", True) else (0, 1)
    )
    mean, std = (np.multiply(each, white).ravel().tolist() for each in scaling)
    resampling = "bicubic" if stated.get("resample") == _BICUBIC else "bilinear"
    bgr = stated.get("do_flip_channel_order", False)
    return Pixels(size, mean=mean, std=std, bgr=bgr, resampling=resampling)
