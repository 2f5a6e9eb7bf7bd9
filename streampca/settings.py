"""From the values that a verb is given to its options, checked alone and together."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, cast

from streampca import parsers
from streampca.errors import OptionError
from streampca.keywords import Options
from streampca.options import Running, declared

_ROW_SCALINGS = "normalize_total", "unit_length", "tf_idf"
_NOT_WITH_POISSON = (
    *_ROW_SCALINGS,
    *("log1p", "variable_features", "center_by", "regress_out"),
    *("standardize", "binomial", "clip", "feature_weights", "balance"),
)

_NOT_WITH_BINOMIAL = (*_ROW_SCALINGS, "log1p", "center_by", "regress_out", "standardize")
# Any other option is recorded only where it is set.
_ALWAYS_RECORDED = {
    *("missing", "log1p", "standardize", "whiten", "center", "ddof"),
    *("solver", "precision", "diagnostics"),
}


def parsed(verb: str, group: type, given: Mapping[str, Any]) -> Options:
    """Every option, from the values given for a verb's `group`. Refuses bad names and values."""
    own = declared(group)
    reject_unknown(given, list(own), verb)
    options = {name: option.default for name, option in (declared(Options) | own).items()}
    if "scheduler" not in own:
        options["scheduler"] = "threads"
    for name, value in given.items():
        try:
            if value is not None or own[name].default is not None:
                options[name] = own[name].parse(value)
        except ValueError as wanted:
            found = "" if name == "storage_options" else f", not {value!r}"  # it holds secrets
            raise OptionError(f"{name} must be {wanted}{found}") from None
    _check_together(options, own)
    options["center"] &= not options["poisson"]
    return cast(Options, options)


def _check_together(options: Mapping[str, Any], own: Collection[str]) -> None:
    """Refuse options that are each fine, but not together. `own` are those that the verb has."""
    scheduler = options["scheduler"]
    if options["clip"] and "standardize" in own and not options["standardize"]:
        raise OptionError("clip limits standardised values, so it needs standardize as well")
    for name in _NOT_WITH_POISSON if options["poisson"] else ():
        if options[name] is not None and options[name] is not False:
            raise OptionError(f"poisson scales raw counts in its own way, so leave out {name}")
    if len(scalings := [name for name in _ROW_SCALINGS if options[name]]) > 1:
        raise OptionError(f"{scalings[0]} and {scalings[1]} both scale the samples; give one")
    if options["tf_idf"] and options["log1p"]:
        raise OptionError("tf_idf takes logarithms itself, so leave out log1p")
    for name in ("variable_method", "variable_by"):
        if options[name] and not options["variable_features"]:
            raise OptionError(f"{name} is for ranking features, so it needs variable_features")
    for name in filter(options.get, _NOT_WITH_BINOMIAL) if options["binomial"] else ():
        raise OptionError(f"binomial scales allele counts by their own mean, so leave out {name}")
    if options["part"] and options["update"]:
        raise OptionError("part and update exclude each other: merge the parts, then update")
    if scheduler and options["scheduler_file"]:
        raise OptionError("give scheduler or scheduler_file, not both")
    if scheduler not in (None, "threads", "processes") and ":" not in scheduler:
        raise OptionError(
            "scheduler must be threads, processes or an address such as tcp://host:8786, "
            f"not {scheduler!r}"
        )
    for name in ("checkpoint", "cache"):
        if "://" in (options[name] or ""):
            raise OptionError(f"{name} must be a directory on a file system, not a URL")


def reject_unknown(names: Iterable[str], known: list[str], owner: str) -> None:
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it has {', '.join(known)}"
            raise OptionError(f"{owner} has no option {name!r}; {hint}")


def recorded(options: Mapping[str, Any], group: type) -> dict[str, Any]:
    """Those of a group that shape the result, fit to be stored: no credentials and no arrays."""
    from streampca.files.location import Location

    own, chosen = declared(group), dict[str, Any]()
    for name in sorted(own.keys() - declared(Running).keys() - {"cache"}):
        value = options[name]
        if isinstance(value, str):
            value = str(Location(value))
        elif value is not None and own[name].parse in (parsers.array_or_name, parsers.model):
            value = "an array"
        if name in _ALWAYS_RECORDED or value != own[name].default:
            chosen[name] = value
    return chosen
