"""Options that are each fine, but not together."""

from collections.abc import Collection, Mapping
from typing import Any

from streampca.errors import OptionError

_NOT_WITH_POISSON = (
    *("normalize_total", "log1p", "variable_features", "center_by", "regress_out"),
    *("standardize", "clip", "feature_weights"),
)


def check(options: Mapping[str, Any], own: Collection[str]) -> None:
    """`own` are those that the verb has."""
    scheduler = options["scheduler"]
    if options["clip"] and "standardize" in own and not options["standardize"]:
        raise OptionError("clip limits standardised values, so it needs standardize as well")
    if options["poisson"] and (others := [n for n in _NOT_WITH_POISSON if _is_set(options[n])]):
        raise OptionError(f"poisson scales raw counts in its own way, so leave out {others[0]}")
    if options["part"] and options["update"]:
        raise OptionError("part and update exclude each other: merge the parts, then update")
    if scheduler and options["scheduler_file"]:
        raise OptionError("give scheduler or scheduler_file, not both")
    if scheduler not in (None, "threads", "processes") and ":" not in scheduler:
        raise OptionError(
            "scheduler must be threads, processes or an address such as tcp://host:8786, "
            f"not {scheduler!r}"
        )
    if "://" in (options["checkpoint"] or ""):
        raise OptionError("checkpoint must be a directory on a file system, not a URL")


def _is_set(value: Any) -> bool:
    return value is not None and value is not False
