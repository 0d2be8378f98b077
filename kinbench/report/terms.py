"""What each term in a table means. Every form of a table takes its definitions from here."""

from collections.abc import Iterable

from kinbench.data.vocabulary import RACES
from kinbench.stats.clusters import ENOUGH_FAMILIES
from kinbench.stats.fairness import SMALL_GAP

# The view whose key is `published` is called "as listed", since papers' figures are published too.
VIEW_LABELS = {"published": "As listed", "controlled": "Controlled"}

TERMS = {
    "Rank": "The range of places that paired tests leave open, with Holm's correction at 5%.",
    "Controlled": "On pairs rebuilt so that group, relation and source dataset give nothing "
    "away. Guessing gives an accuracy of 50.",
    "As listed": "On the lists' own pairs, as papers measure it. Shortcuts such as matching the "
    "two faces' groups can raise it.",
    "Accuracy": "The share of pairs judged rightly.",
    "Interval": "The range in brackets, which allows for chance in which families were tested.",
    "FMR": "False match rate, the share of unrelated pairs accepted as kin.",
    "False matches": "The share of a group's unrelated pairs accepted as kin. Lower is better.",
    "FNMR": "False non-match rate, the share of kin pairs rejected.",
    "Fairness gap": "The widest difference in false matches or in false non-matches between two "
    "groups that have enough families. Lower is fairer.",
    "Verdict": "'gap' means that the groups' errors differ by more than chance, 'small' that they "
    f"are shown to differ by under {100 * SMALL_GAP:.0f} points, and 'undecided' neither, which "
    "is no evidence of fairness.",
    "AUC": "The chance that a kin pair scores above an unrelated pair.",
    "TAR": "The share of kin pairs accepted when that share of unrelated pairs is.",
    "Seeds": "How many runs with different random seeds are averaged.",
    "Seed std": "The standard deviation of accuracy over the seeds.",
    "Trials": "How many settings were tried on validation pairs, where the entry says.",
    "Control": "A rule that cannot see kinship. A method must beat the strongest one.",
    "same group": "Says kin if the two faces have one group label.",
    "same dataset": "Says kin if the two faces come from one dataset.",
    "same photograph": "Says kin if the two faces were cut from one photograph.",
    "relation only": "Gives the commonest answer for the relation that is asked about.",
    "one face only": "Knows one face's group and dataset, and how often the list uses it.",
    "mean colour": "Says kin if the two images' mean colours are close.",
    "context": "Says kin if the two images' borders are alike.",
    "Effective families": "How many equally large families would tell as much. Under "
    f"{ENOUGH_FAMILIES} are too few to judge by.",
    "Avg": "The accuracy on all the pairs together.",
    "Std": "The standard deviation of the groups' figures. It does not decide the verdict.",
    "Noise floor": "The Std that chance alone would give a perfectly fair method.",
    "FMR gap": "The highest group's false match rate less the lowest's.",
    "FNMR gap": "The same for false non-matches.",
    "Equalized-odds difference": "The larger of those two gaps.",
    "Skewed error ratio": "The highest group's error rate over the lowest's. 1 is fair.",
    "Inequity rate": "The geometric mean of that ratio for FMR and for FNMR. 1 is fair.",
    "GARBE": "The mean of the Gini coefficients of the groups' FMR and FNMR. 0 is fair.",
    "intra": "The mean angle between a face's embedding and its family's centre.",
    "inter": "The mean angle between a family's centre and the nearest other one of its group.",
    "mAP": "Mean average precision: how near the top a search puts a person's relatives.",
    "Rank k": "The share of searches with a relative among the first k faces.",
}
_RELATIONS = {
    "bb": "brothers",
    "ss": "sisters",
    "sibs": "brother and sister",
    "pc": "parent and child",
    "fms": "both parents and son",
    "fmd": "both parents and daughter",
} | {
    f"{tag}{older[0]}{tag}{younger[0]}": f"{word}{older} and {word}{younger}"
    for tag, word in (("", ""), ("g", "grand"), ("gg", "great-grand"))
    for older in ("father", "mother")
    for younger in ("son", "daughter")
}


def terms(*names: str) -> dict[str, str]:
    """Those of the names that need explaining, with their meanings."""
    return {name: TERMS[name] for name in names if name in TERMS}


def relation_terms(tags: Iterable[str]) -> dict[str, str]:
    known = [f"{tag.upper()}, {_RELATIONS[tag]}" for tag in tags if tag in _RELATIONS]
    return {"Relations": "; ".join(known) + "."} if known else {}


def group_word(groups: Iterable[str]) -> str:
    """What to call these groups: they are races on KinRace, and may be anything on other lists."""
    names = set(groups)
    return "race" if names and names <= {*RACES.values(), "non-Asian"} else "group"
