"""What a protocol's TOML file holds: its version, its files and the figures published on it."""

import tomllib
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from kinbench.errors import KinbenchError, invalid, unknown_name

PAIR_ROLES = ("train", "select", "validation", "test", "pairs")


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(str(unknown_name("key", key, cls.model_fields)).rstrip("."))
        return given


class FolderSpec(Strict):
    path: str
    also: list[str] = []
    source: str = ""


class ListSpec(Strict):
    paths: list[str]
    labels: list[str] = []
    folder: str = ""
    blob: str = ""
    url: str = ""
    optional: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_one_path(cls, given: object) -> object:
        return {"paths": [given]} if isinstance(given, str) else given


class PublishedRow(Strict):
    name: str
    method: str = ""
    figures: dict[str, float]


class PublishedTable(Strict):
    """Figures as a paper prints them: percentages, or degrees for angles."""

    title: str
    source: str
    caveat: str
    columns: list[str]
    rows: list[PublishedRow]


class Spec(Strict):
    """A protocol's version, its folders and lists, and the figures that papers report on it."""

    name: str = ""
    version: int = 2
    relations: list[str] = []
    # For a role, the name or number of its column in the lists.
    columns: dict[str, Annotated[str, BeforeValidator(str)]] = {}
    # Where to get the images, if there is more to say than each folder's source.
    advice: str = ""
    # Shown with every figure, such as that the groups are model-labelled.
    notes: list[str] = []
    folders: list[FolderSpec] = []
    lists: dict[str, ListSpec] = {}
    published: list[PublishedTable] = []

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a spec from a TOML file."""
        try:
            return cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            raise invalid(path, error) from error
        except (OSError, ValueError) as error:
            raise KinbenchError(f"{path} cannot be read as UTF-8 TOML: {error}.") from error
