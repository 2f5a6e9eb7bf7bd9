"""Models and statistics of earlier formats, brought to today's as they are read."""

import json
import re
from typing import Any

import numpy as np

from streampca.data.description import variable_of
from streampca.numerics import digests
from streampca.numerics.digests import Digests

# Format 2 has a tape of marks: digests of rows and times, whose last bits say which they are.
MARK_KIND = np.uint64(7)
ROW_MARK, _BLANK_MARK, TIME_MARK = 0, 1, 3


def migrated(tree: dict[str, Any]) -> dict[str, Any]:
    """The tree of a model or of statistics, whichever release wrote it."""
    if tree["format_version"] < 3:
        _to_version_3(tree)
    return tree


def _to_version_3(tree: dict[str, Any]) -> None:
    """Version 3 describes its data in `input`, and reads new data as they declare themselves."""
    described = tree["input"]
    described["variable"] = variable_of(described.get("dataset") or "")
    described["by_position"] = True
    if "scatter" in tree:
        described["is_weighted"] = True if tree["n_samples"] != tree["n_rows"] else None
        texts = json.loads(tree.get("selections") or '[""]')
        selections = {_on_samples(text, described["features"]) for text in texts}
        described["selections"] = json.dumps(sorted(selections))
        tree |= _ledger(json.loads(str(tree["ledger"])), tree.get("tape"))


def _on_samples(selection: str, features: dict[str, Any]) -> str:
    """A selection, without the conditions that chose features."""
    whole = (features.get("cut") or {"whole": features})["whole"]
    of_features = {coord["name"] for coord in whole["coords"].values()}
    kept = []
    for condition in selection.split("--select ")[1:]:
        name = re.split("!?=", condition)[0].strip()
        if name not in of_features and not name.startswith("var/"):
            kept.append(f"--select {condition.strip()}")
    return " ".join(kept)


def _ledger(stored: dict[str, Any], tape: dict[str, Any] | None) -> dict[str, Any]:
    """Today's ledger. Only a tape of up to 65,536 rows has them all; other files are undigested."""
    runs = json.loads(str(tape["runs"])) if tape and _has_every_row(tape) else []
    files = [{"path": path, "dataset": "", "first": at, "size": n} for path, at, n, *_ in runs]
    numbers, undigested = {tuple(run[:3]): number for number, run in enumerate(runs)}, []
    for old in stored["entries"]:
        content, stamp = old["content"], (old.get("seen") or {}).get("stamp", "")
        for start, stop in old["counted"]:
            entry = {
                "path": old["path"],
                "dataset": old["dataset"],
                "first": start,
                "size": stop - start,
                "stamp": stamp,
                "fingerprint": content["digest"],
                "slot": old["slot"],
            }
            if stamp and (run := (old["path"], start, stop - start)) in numbers:
                files[numbers[run]] = entry
            else:
                known = content["n_rows"], content["marks"], content["is_varied"]
                undigested.append([[*entry.values()], *known])
    tree: dict[str, Any] = {"ledger": json.dumps({"files": files, "parts": stored["parts"]})}
    if tape and runs:
        tree["digests"] = {"0": _digests(tape)}
    if undigested:
        marks = _telling_marks(tape["keys"]) if tape and not runs else np.empty(0, np.uint64)
        tree["undigested"] = {"files": json.dumps(undigested), "marks": marks}
    return tree


def _has_every_row(tape: dict[str, Any]) -> bool:
    """Whether a tape has sums for every single row, with no weights in them."""
    if tape["level"]:
        return False
    is_row = tape["keys"] & MARK_KIND <= _BLANK_MARK
    marks, rough = tape["keys"][is_row], tape["sums"][tape["rows"][is_row], 0]
    return not ((marks ^ rough) & ~MARK_KIND).any()


def _digests(tape: dict[str, Any]) -> Digests:
    """Today's digests, from a tape that has sums for every single row."""
    (rough, fine, labels), keys = tape["sums"].T, tape["keys"]
    kinds = keys & MARK_KIND
    is_blank = np.isin(rough & ~MARK_KIND, keys[kinds == _BLANK_MARK] & ~MARK_KIND)
    is_time = np.isin(labels & ~MARK_KIND, keys[kinds == TIME_MARK] & ~MARK_KIND)
    labels = np.where(is_time, digests.of_labels(labels, True), digests.of_labels(labels, False))
    return np.stack([digests.of_values(rough, fine, is_blank), labels])


def _telling_marks(keys: Digests) -> Digests:
    """The marks of times, and those of rows unless the rows recur by chance."""
    marks, counts = np.unique(keys, return_counts=True)
    kinds = marks & MARK_KIND
    is_telling = (counts == 1) & (kinds == ROW_MARK)
    if 10 * is_telling.sum() < 9 * counts[kinds == ROW_MARK].sum():
        is_telling[:] = False
    return np.asarray(marks[is_telling | (kinds == TIME_MARK)])
