import pandas as pd

from kinbench import (
    DataRoot,
    KinbenchError,
    Protocol,
    Split,
    family_folds,
    pair_table,
    read_table,
    with_non_kin,
)
from kinbench_protocols.fiw import races_of, with_races
from kinbench_protocols.fiw_tracks import track_spec

TRACK = "Track3"
MAX_SEARCH_PAIRS = 3_000_000
PROBE = ["first", "companions", "first_family", "group"]
GALLERY = ["second", "second_family", "second_group", "relation"]


class FIWRetrieval(Protocol):
    """RFIW Track 3: search a gallery for a person's relatives."""

    spec = track_spec("validation", "probes", "gallery")

    def splits(self, data: DataRoot) -> list[Split]:
        races = races_of(self, data)
        train = with_races(self.read(data, "train"), races)
        listed = with_races(self.read(data, "validation"), races)
        kin = listed[listed["label"]]
        if any(data.find(*self.spec.lists[role].paths) for role in ("probes", "gallery")):
            spellings: dict[str, str] = {}
            probes, gallery = (self._labelled(data, r, spellings) for r in ("probes", "gallery"))
            if lone := sorted({row[1] for row in probes} - {row[1] for row in gallery}):
                raise KinbenchError(f"The gallery has no face of the probe family '{lone[0]}'.")
            test = every_pair(
                pd.DataFrame([(*_probe(faces), *rest) for faces, *rest in probes], columns=PROBE),
                pd.DataFrame(
                    [(face, *rest, "") for faces, *rest in gallery for face in faces],
                    columns=GALLERY,
                ),
            )
        else:
            kin, tested = family_folds(kin, 2)
            test = every_pair(*search_within(tested, data))
        probes_of_kin, relatives = search_within(kin, data)
        found = probes_of_kin.merge(relatives, left_on="first_family", right_on="second_family")
        validation = with_non_kin(pair_table(found.assign(label=True)), match=["relation"])
        return [Split(train, validation, validation, test)]

    def is_official(self, data: DataRoot) -> bool:
        """The track's ground truth has no known release to check a copy against."""
        return False

    def _labelled(
        self, data: DataRoot, role: str, spellings: dict[str, str]
    ) -> list[tuple[list[str], str, str]]:
        """The faces, family and group of each row. A row may name a folder."""
        path = self.spec.lists[role].paths[0]
        file, rows = data.find(path) or data.path / path, []
        for line, row in read_table(file, "path").iterrows():
            if not (row["path"] and row.get("family")):
                raise KinbenchError(f"{file}, line {line}: a row needs a 'path' and a 'family'.")
            family, group = f"{TRACK}/{row['family']}", row.get("group", "")
            group = spellings.setdefault(group.casefold(), group)
            rows.append((data.images_named(f"{TRACK}/{row['path']}"), family, group))
        data.record(role, file)
        return rows


def search_within(kin: pd.DataFrame, data: DataRoot) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each family's probe is the member with most listed relatives, who make up the gallery."""
    people = kin.assign(**{side: kin[side].str.rpartition("/")[0] for side in ("first", "second")})
    turned = people.rename(columns={"first": "second", "second": "first"})
    people = pd.concat([people, turned]).drop_duplicates(["first", "second"])
    people = people[people["first"].ne(people["second"])].sort_values(["first", "second"])
    probes, gallery = [], []
    for family, links in people.groupby("first_family"):
        links = links[links["first"].eq(links["first"].mode()[0])]
        probe, group = links.iloc[0][["first", "group"]]
        probes.append((*_probe(data.images_named(probe)), family, group))
        gallery += [
            (face, family, group, relation)
            for relative, relation in zip(links["second"], links["relation"], strict=True)
            for face in data.images_named(relative)
        ]
    return pd.DataFrame(probes, columns=PROBE), pd.DataFrame(gallery, columns=GALLERY)


def every_pair(probes: pd.DataFrame, gallery: pd.DataFrame) -> pd.DataFrame:
    if len(probes) * len(gallery) > MAX_SEARCH_PAIRS:
        raise KinbenchError(
            f"{len(probes):,} probes and {len(gallery):,} gallery faces make more pairs than the "
            f"limit of {MAX_SEARCH_PAIRS:,}."
        )
    pairs = probes.drop_duplicates().merge(gallery.drop_duplicates(), how="cross")
    return pair_table(pairs.assign(label=pairs["first_family"].eq(pairs["second_family"])))


def _probe(faces: list[str]) -> tuple[str, str]:
    return faces[0], "\n".join(faces[1:])
