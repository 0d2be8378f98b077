"""The words that people use in pair lists: for columns, labels, relations and races."""

import re
import unicodedata

_WORDS = "img|im|image|file|filename|path|face|photo|pic|picture|person|p|name|id"
_FAMILY = "family|fam|fid|family_id"
_GROUP = "group|race|ethnicity|ethnic_group|race_group|race_label|demographic|demographic_group"
_FIRST = "first|parent|father|mother|left|primary|probe|query|anchor"
_SECOND = "second|child|kid|son|daughter|right|secondary|gallery"


def _face(words: str, marks: str = "$.") -> str:
    """Such as `child`, `child_image` or `img_2_path`. A mark is too short to stand alone."""
    return rf"((({_WORDS})s?_)*({words})|(({_WORDS})s?_)+({marks}))(_({_WORDS})s?)*"


def _of_side(kind: str, side: str) -> str:
    return rf"({side})_({kind})|({kind})_({side})"


# For each role, the names of its column, as `column_name` spells them.
COLUMN_NAMES = {
    "first": _face(_FIRST, "1|a|x"),
    "second": _face(_SECOND, "2|b|y"),
    "companions": "companions",
    "label": r"((is|are|true|gt|pair|ground_?truth)_?)?(labels?|kin|kinship|related|relatives?|"
    r"match|same|same_family)(_(label|flag))?|y|y_true|target|decision|(ground_?)?truth|gt|class",
    "score": r"((kin|kinship|pred|predicted|similarity|cos|cosine|y)_)?(score|similarity|sim|"
    r"cosine|prob|probability|confidence|logit|dist|distance|pred|prediction)s?",
    "relation": r"((pair|kin|kinship|relation|relationship|rel)_|p)?(relation|relationship|rel|"
    r"type)|tag|kinship",
    "group": f"{_GROUP}|{_of_side(_GROUP, f'{_FIRST}|1|a|x')}",
    "second_group": _of_side(_GROUP, f"{_SECOND}|2|b|y"),
    "first_family": _of_side(_FAMILY, f"{_FIRST}|1|a|x"),
    "second_family": _of_side(_FAMILY, f"{_SECOND}|2|b|y"),
    **{role: role for role in ("index", "subset", "fold", "view")},
}
# A further column that describes the second face alone, such as `child_gender` or `age_2`.
OF_SECOND_FACE = _of_side(r"(?!.*(gap|diff|" + _FIRST + r"))\w+", f"{_SECOND}|2|b|y")
# For rows of two parents and a child. RFIW's Track 2 has If, Im and Ic, or F, M and C.
TRIPLE_NAMES = {
    "first": _face("father|if|f"),
    "companions": _face("mother|im|m"),
    "second": _face("child|ic|c"),
}
LABELS = {
    **dict.fromkeys(("1", "+1", "true", "yes", "y", "t", "kin", "related", "positive"), True),
    **dict.fromkeys(("0", "-1", "false", "no", "n", "f", "non-kin", "nonkin", "not-kin"), False),
    **dict.fromkeys(("unrelated", "not-related", "negative"), False),
}
RELATION_WORDS = {
    "father-son": "fs",
    "father-dau": "fd",
    "father-daughter": "fd",
    "mother-son": "ms",
    "mother-dau": "md",
    "mother-daughter": "md",
    "brother-brother": "bb",
    "sister-sister": "ss",
    "brother-sister": "sibs",
    "siblings": "sibs",
    "parent-child": "pc",
}
RELATIONS_BY_CHILD_GENDER = {
    **dict.fromkeys(("m", "male", "s", "son"), "fms"),
    **dict.fromkeys(("f", "female", "d", "daughter"), "fmd"),
}
RACES = {"AA": "African", "A": "Asian", "C": "Caucasian", "I": "Indian"}


def column_name(header: str) -> str:
    """`img_1_path` for `Img1Path` or `img1 path`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=\d)(?=[A-Za-z])", " ", header)
    return "_".join(re.findall(r"[^\W_]+", plain_text(spaced).lower()))


def plain_text(cell: str) -> str:
    """One spelling for text that looks the same."""
    return " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", cell)).split())


def hyphenated(cell: str) -> str:
    return re.sub(r"[ _–]", "-", unicodedata.normalize("NFKC", plain_text(cell)).lower())
