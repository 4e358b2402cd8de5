"""A project's main scores as lines for a terminal, alone or beside those of another commit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Record = Mapping[str, Any]
Results = Mapping[str, Record]  # the JSON records in reports/, by the file's stem


class MainMetric(NamedTuple):
    key: str
    ideal: float
    decimal_count: int
    reference_key: str = ""  # of the score that gives the scale of this one
    reference_label: str = ""

    @property
    def direction(self) -> str:
        return {math.inf: "higher", -math.inf: "lower"}.get(self.ideal, f"nearer {self.ideal:g}")


MAIN_METRICS = (
    MainMetric("attribute_acc", math.inf, 1, "attribute_acc_shuffled", "shuffled"),
    MainMetric("iou", math.inf, 3, "shuffled_iou", "shuffled"),
    MainMetric("clip_s", math.inf, 2, "shuffled_clip_s", "shuffled"),
    MainMetric("one_piece", math.inf, 1),
    MainMetric("intact", math.inf, 1),
    MainMetric("copies", -math.inf, 1),
    MainMetric("nna_cd", 50, 1, "training_nna_cd", "training set"),
    MainMetric("cov_cd", math.inf, 1, "training_cov_cd", "training set"),
    MainMetric("normal_acc", math.inf, 1, "unrefined_normal_acc", "unrefined"),
    MainMetric("edge_fscore", math.inf, 2, "unrefined_edge_fscore", "unrefined"),
)


def list_score_groups(results: Results) -> Iterator[tuple[str, Record]]:
    """Yield the name and the scores of each model that `results` covers."""
    evaluation, surfaces = results["evaluation"], results["surfaces"].get("scores", {})
    yield from ((name, evaluation[name]) for name in ("text", "autoencoder") if name in evaluation)
    yield from ((f"cascade {name}", run["scores"]) for name, run in results["cascade"].get("runs", {}).items())
    if surfaces:
        yield (
            "surfaces",
            surfaces["final"] | {f"unrefined_{key}": score for key, score in surfaces["unrefined"].items()},
        )


def collect_scores(results: Results) -> dict[tuple[str, MainMetric], Record]:
    """Return the scores of the group of each main metric that has a value."""
    return {
        (name, metric): scores
        for name, scores in list_score_groups(results)
        for metric in MAIN_METRICS
        if (scores.get(metric.key) or {}).get("value") is not None
    }


def format_score(score: Record | None, metric: MainMetric) -> str:
    if score is None:
        return "-"
    value, *bounds = (score[field] for field in ("value", "low", "high"))
    interval = "" if None in bounds else f" [{', '.join(f'{bound:.{metric.decimal_count}f}' for bound in bounds)}]"
    return f"{value:.{metric.decimal_count}f}{interval}"


def describe_change(before: Record | None, after: Record | None, metric: MainMetric) -> str:
    """Call a change better or worse only if the two intervals are disjoint."""
    if before is None or after is None:
        return ""
    difference = after["value"] - before["value"]
    if not difference:
        return "same"
    lows, highs = ([score[field] for score in (before, after)] for field in ("low", "high"))
    if None in lows + highs or max(lows) <= min(highs):
        verdict = "within noise"
    else:
        is_below_ideal = (before["value"] + after["value"]) / 2 < metric.ideal
        verdict = "better" if (difference > 0) == is_below_ideal else "worse"
    return f"{difference:+.{metric.decimal_count}f} {verdict}"


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def format_summary(results: Results) -> list[str]:
    """Return no lines if `results` has no score."""
    rows = []
    for (name, metric), scores in collect_scores(results).items():
        value = (scores.get(metric.reference_key) or {}).get("value")
        reference = "" if value is None else f"{metric.reference_label} {value:.{metric.decimal_count}f}"
        rows.append((name, metric.key, metric.direction, format_score(scores[metric.key], metric), reference))
    return align_columns([("Model", "Metric", "Better", "Score [95%]", "Reference"), *rows]) if rows else []


def format_comparison(old_results: Results, new_results: Results, revision: str) -> list[str]:
    """Also name the protocol entries that differ, since a change of split or definition also moves a score."""
    old_scores, new_scores = collect_scores(old_results), collect_scores(new_results)
    rows = [("Model", "Metric", "Better", revision, "Now", "Change")]
    for name, metric in new_scores | old_scores:
        before, after = (scores.get((name, metric), {}).get(metric.key) for scores in (old_scores, new_scores))
        cells = format_score(before, metric), format_score(after, metric), describe_change(before, after, metric)
        rows.append((name, metric.key, metric.direction, *cells))
    lines = align_columns(rows)
    for name, record in new_results.items():
        old, new = old_results[name].get("protocol"), record.get("protocol")
        if old and new and (keys := [key for key in old | new if old.get(key) != new.get(key)]):
            lines.append(f"The protocol of {name}.json differs in: {', '.join(keys)}.")
    return lines
