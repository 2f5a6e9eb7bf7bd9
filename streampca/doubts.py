"""Know or ask: the doubts that stop a job until the user accepts them."""

from collections.abc import Collection

from streampca.errors import InputError

DOUBTS = {
    "units": "take the numbers as they are",
    "variable": "take them for one quantity",
    "logged": "take the values as they are",
    "weights": "join them all the same",
    "selection": "join them all the same",
    "totals": "take the data as they are",
    "feature-types": "take them all together",
    "valid-range": "use the values outside it",
    "absent-chunks": "read them as the fill value",
    "zero-fill": "take the zeros for values",
    "identifiers": "count it as a feature",
    "residuals": "get the residuals",
    "rounding": "export it all the same",
}
"""What accepting each kind means, in the words that end its message."""

ABOUT_READING = "valid-range", "absent-chunks", "zero-fill", "identifiers"
"""These say what the data mean, so a model or statistics accept them in new data too."""


def advice(kind: str) -> str:
    return f"to {DOUBTS[kind]}, use --accept {kind}"


def doubt(kind: str, accepted: Collection[str], problem: str, remedy: str = "") -> None:
    """Stop the job, unless this kind of doubt is accepted. `remedy` is any other way on."""
    if kind not in accepted:
        ways = f"{remedy}; or, {advice(kind)}" if remedy else advice(kind)
        raise InputError(f"{problem}; {ways}")
