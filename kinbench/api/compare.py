"""`kinbench compare`"""

from pathlib import Path

from kinbench.result import Result
from kinbench.runs.folder import read_result, read_scores
from kinbench.stats.comparison import Comparison, differences


def compare(first: Result | str | Path, second: Result | str | Path) -> Comparison:
    """Paired differences between two runs on the same test pairs."""
    results = read_result(first), read_result(second)
    names = [result.method for result in results]
    if names[0] == names[1]:
        names = [
            f"{name} ({place})" for name, place in zip(names, ("first", "second"), strict=True)
        ]
    views = differences([read_scores(result) for result in results], names)
    marks = dict.fromkeys(result.standing for result in results)
    return Comparison(
        first=names[0], second=names[1], standing=" against ".join(marks), views=views
    )
