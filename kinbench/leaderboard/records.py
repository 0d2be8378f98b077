"""The whole leaderboard as flat records, for CSV."""

from kinbench.leaderboard.ranking import Ranking
from kinbench.leaderboard.tables import controls_in
from kinbench.result import VIEWS


def flat_rows(rankings: list[Ranking]) -> list[dict[str, object]]:
    """One record for each method and control, with rates as fractions."""
    records: list[dict[str, object]] = []
    for ranking in rankings:
        result = ranking.result
        keys = ("protocol", "protocol_version", "standing", "backbone", "budget", "trained_on")
        shared = {"ranking": f"{result.protocol}-{ranking.key[:6]}"}
        shared |= {key: getattr(result, key) for key in keys}
        shared["notes"] = " ".join(result.notes)
        for row in ranking.rows:
            record = shared | {"kind": "method", "method": row.name, "seeds": len(row.entries)}
            record |= {
                "backbone": row.result.backbone,
                "notes": " ".join(row.result.notes),
                "best_rank": row.best_rank or None,
                "worst_rank": row.worst_rank or None,
                "seed_std": row.seed_std,
                "trials": row.result.trials,
                "untrained_seeds": sum(each.result.untrained_won for each in row.entries),
            }
            for name in reversed(VIEWS):
                view = row.views[name]
                figures: dict[str, object] = {
                    "accuracy": view.accuracy.value,
                    "low": view.accuracy.low,
                    "high": view.accuracy.high,
                }
                figures |= {
                    "group_std": view.group_std.value,
                    "noise_floor": view.noise_floor.expected,
                    "fairness_gap": view.fairness.gap and view.fairness.gap.value,
                    "verdict": view.fairness.verdict,
                }
                for group, cell in view.by_group.items():
                    figures |= {f"fmr_{group}": cell.fmr.value, f"fnmr_{group}": cell.fnmr.value}
                if view.retrieval:
                    figures["map"] = view.retrieval.map.value
                for cells in (view.by_group, view.by_relation, view.by_subset):
                    figures |= {
                        f"accuracy_{part}": cell.accuracy.value for part, cell in cells.items()
                    }
                record |= {f"{name}_{key}": value for key, value in figures.items()}
            records.append(record)
        for control, (controlled, published) in controls_in(ranking).items():
            records.append(
                shared
                | {
                    "kind": "control",
                    "method": control,
                    "controlled_accuracy": controlled,
                    "published_accuracy": published,
                }
            )
    return records
