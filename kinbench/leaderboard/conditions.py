"""A ranking's conditions, each with what it means."""

from kinbench.backbones.catalogue import NAMED
from kinbench.leaderboard.ranking import Ranking
from kinbench.result import Result
from kinbench.runs.spec import RunSpec


def explained_conditions(ranking: Ranking) -> dict[str, str]:
    result, spec, view = ranking.result, ranking.rows[0].spec, ranking.view
    found = dict([_lists(result)])
    if result.scored_outside:
        found["Scored outside"] = (
            "These models ran outside kinbench, which cannot see what they were trained on or that "
            "they scored each pair alone. So they are ranked apart."
        )
    elif result.backbone:
        known = NAMED.get(result.backbone)
        found[f"Backbone {result.backbone}"] = "The network that every method here starts from" + (
            f": {known}." if known else "."
        )
    else:
        found["No backbone"] = "These methods use no pretrained network."
    if result.budget:
        found[f"{result.budget.capitalize()} budget"] = _budget(result.budget, spec.source or spec)
    if result.trained_on:
        found[f"Trained on {result.trained_on}"] = (
            f"The models were trained on {result.trained_on}, and only tested on {result.protocol}."
        )
    found[f"Version {result.protocol_version}"] = (
        f"These figures are of {view.pairs:,} pairs from {view.families:,} families."
    )
    if differences := ranking.distinctions:
        found["Ranked apart"] = (
            f"Another ranking has the same title, and differs in: {', '.join(differences)}."
        )
    return found


def _lists(result: Result) -> tuple[str, str]:
    if result.synthetic:
        return "Synthetic", "The faces are drawn, so the figures say nothing about real faces."
    if result.official_lists:
        return "Official lists", "The protocol's lists of pairs were used unchanged."
    lists = result.provenance.lists
    causes = [
        (other := [role for role, each in lists.items() if not each.official])
        and f"The lists that differ are: {', '.join(other)}.",
        other
        and (released := [role for role in lists if role not in other])
        and f"The others are as released: {', '.join(released)}.",
        result.trained_on and not other and "The lists that trained the models may be the cause.",
        result.dropped_pairs and f"{result.dropped_pairs:,} pairs were dropped for missing images.",
    ]
    meaning = (
        "The lists of pairs are not exactly those that the dataset's owners released, so these "
        "figures cannot be compared with those in papers."
    )
    return "Custom lists", " ".join([meaning, *(each for each in causes if each)])


def _budget(budget: str, spec: RunSpec) -> str:
    if budget == "paper":
        return "Each method trains with its own paper's optimiser and schedule."
    if budget == "custom":
        return f"Each method trains for {spec.steps} steps."
    limit = f"at most {spec.quick_faces:,}" if spec.quick_faces else "equally few"
    return (
        f"Each model is shown {limit} training faces. That is a short training, and a longer one "
        "may put the methods in another order."
    )
