"""Models and statistics of earlier formats, brought to today's as they are read."""

import json
import re
from typing import Any

from streampca.data.description import variable_of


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


def _on_samples(selection: str, features: dict[str, Any]) -> str:
    """Without the conditions that chose features."""
    whole = (features.get("cut") or {"whole": features})["whole"]
    of_features = {coord["name"] for coord in whole["coords"].values()}
    kept = []
    for condition in selection.split("--select ")[1:]:
        name = re.split("!?=", condition)[0].strip()
        if name not in of_features and not name.startswith("var/"):
            kept.append(f"--select {condition.strip()}")
    return " ".join(kept)
