from functools import cache

import pandas as pd

from kinbench import DataRoot, Protocol, Split, family_folds, file_digest, pair_table, with_non_kin
from kinbench_protocols.fiw import races_of, with_races
from kinbench_protocols.fiw_tracks import track_spec

# Track 2 numbers its test faces otherwise than Track 1 does, so they have a folder of their own.
TRACK = "Track2"


class FIWTrisubject(Protocol):
    """RFIW Track 2: a father and a mother together against a child."""

    spec = track_spec("validation triples", "test triples")

    def splits(self, data: DataRoot) -> list[Split]:
        races = races_of(self, data)
        train = with_races(self.read(data, "train"), races)
        validation = with_races(self.read(data, "validation triples"), races)
        if data.find(f"{TRACK}/Test/test-faces"):
            test = self._test(data)
        else:
            validation, test = (
                with_non_kin(kin, match=["relation"])
                for kin in family_folds(validation[validation["label"]], 2)
            )
        return [Split(train, validation, validation, test)]

    def is_official(self, data: DataRoot) -> bool:
        return "test triples" in data.lists and super().is_official(data)

    def _test(self, data: DataRoot) -> pd.DataFrame:
        """The list names each face once. Only copies of one image show which rows are a family."""
        by_content: dict[str, str] = {}

        @cache
        def first_copy(listed: str) -> str:
            name = f"{TRACK}/{listed}"
            if (file := data.locate_image(name)) is None:
                return name
            return by_content.setdefault(file_digest(file), name)

        triples = self.read(data, "test triples").drop(columns=["first_family", "second_family"])
        faces = ["first", "companions", "second"]
        triples[faces] = triples[faces].map(first_copy)
        return pair_table(triples)
