"""A job's summary as short text."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

_HEAD_ROWS = 10


def lines(summary: Mapping[str, Any]) -> Iterator[str]:
    if summary.get("dry_run"):
        yield from _plan(summary["plan"])
        return
    if "kind" in summary:
        yield f"{summary['path']}: {summary['kind']} ({summary['format']})"
    if "arrays" in summary:
        yield from _arrays(summary["arrays"])
    if summary.get("labels"):
        yield from ("", *_labels(summary["labels"]))
    if "n_samples" in summary:
        yield _counts(summary)
    if "n_features_matched" in summary:
        yield f"Features of the model that matched: {summary['n_features_matched']:,}"
    if "feature_columns" in summary:
        yield f"Features from the columns: {_some(summary['feature_columns'])}"
    if "explained_variance" in summary:
        yield from _variances(summary["explained_variance"], summary["explained_variance_ratio"])
    if "noise_level" in summary:
        yield (
            f"These stand above white noise of level {summary['noise_level']:.4g}, whose threshold "
            f"is a variance of {summary['noise_threshold']:.4g}."
        )
    if summary["command"] == "transform" and summary["variance_explained"] is not None:
        yield (
            f"The model explains {summary['variance_explained']:.2%} of their variance; at fit "
            f"time it explained {summary['variance_explained_at_fit']:.2%}."
        )
    if "iterations" in summary:
        yield f"Filling the gaps took {summary['iterations']:,} iterations."
    if "n_files_read" in summary:
        yield f"Inputs that were not in the cache: {summary['n_files_read']:,}"
    if "t2_limit" in summary:
        yield _limits(summary)
    if "ratio" in summary:
        yield (
            f"{summary['n_components']:,} components; {summary['bytes']:,} bytes, which is "
            f"{summary['ratio']:.3g} times smaller. The largest error is "
            f"{summary['max_error']:.4g}, and the RMS error {summary['rms_error']:.4g}."
        )
    if "cluster_sizes" in summary:
        sizes = _some([f"{size:,}" for size in summary["cluster_sizes"]], between="; ")
        yield f"Cluster sizes: {sizes}. Inertia: {summary['inertia']:.7g}"
    if summary.get("missing_parts"):
        yield f"Parts not in it: {_some(summary['missing_parts'])}"
    if summary["command"] == "inspect":
        yield from (f"Warning: {text}" for text in summary["warnings"])
    if summary.get("n_rows_added") == 0 and summary["n_samples"]:
        yield f"Nothing to add to {summary['output']}"
    else:
        yield from (
            f"Wrote {summary[key]}" for key in ("output", "model", "report") if summary.get(key)
        )


def printable(text: str) -> str:
    """Names come from users' files, and must not reach a terminal as control codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _counts(summary: Mapping[str, Any]) -> str:
    text = f"{summary['n_samples']:,} samples"
    if "n_features" in summary:
        used = summary.get("n_features_used", summary["n_features"])
        text += f" × {used:,} features"
        if used < summary["n_features"]:
            text += f" (of {summary['n_features']:,})"
    if "solver" in summary:
        text += f"; {summary['solver']} solver, {summary['precision']} products"
    if "n_rows_added" in summary:
        text += f"; {summary['n_rows_added']:,} rows read"
    return text


def _limits(summary: Mapping[str, Any]) -> str:
    if summary["t2_limit"] is None:
        return "This model has no limits for t2 and q; a fit with --diagnostics stores them."
    limits = f"t2 = {summary['t2_limit']:.4g} and q = {summary['q_limit']:.4g}"
    if "n_over_t2" not in summary:
        return f"1 in 1,000 samples pass each of the limits {limits}."
    counts = f"{summary['n_over_t2']:,} and {summary['n_over_q']:,} samples"
    return f"Past the limits {limits}: {counts}; chance gives 1 in 1,000."


def _variances(variances: Sequence[float], ratios: Sequence[float]) -> Iterator[str]:
    rows = [
        [str(number), f"{variance:.7g}", f"{ratio:.2%}", f"{total:.2%}"]
        for number, (variance, ratio, total) in enumerate(
            zip(variances, ratios, accumulate(ratios), strict=True), start=1
        )
    ]
    if len(rows) > _HEAD_ROWS + 2:
        rows[_HEAD_ROWS:-1] = [["...", "", "", ""]]
    return _table(["component", "variance", "ratio", "cumulative"], rows, left=0)


def _arrays(arrays: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    def joined(values: Any, between: str) -> str:
        return between.join(map(str, values or ()))

    rows = [
        [
            array["name"],
            "a broken link" if array["shape"] is None else joined(array["shape"], " × "),
            array["dtype"] or "",
            array["sparse"] or joined(array["chunks"], " × "),
            joined(array["dims"], ", "),
        ]
        for array in arrays
    ]
    return _table(["array", "shape", "dtype", "chunks", "dimensions"], rows, left=5)


def _labels(labels: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    def values(label: Mapping[str, Any]) -> str:
        counts = (f"{each['value']} ({each['count']:,})" for each in label["commonest"])
        return " to ".join(label["range"] or ()) or textwrap.shorten(
            ", ".join(counts), 70, placeholder=" ..."
        )

    rows = [[label["name"], label["along"], values(label)] for label in labels]
    return _table(["label", "along", "range, or commonest values"], rows, left=3)


def _plan(plan: Mapping[str, Any]) -> Iterator[str]:
    from streampca.engine.planning import format_size

    if "solver" in plan:
        yield f"solver:       {plan['solver']}, as {plan['solver_reason']}"
    if "precision" in plan:
        yield f"precision:    {plan['precision']}"
    yield f"passes:       {plan['passes']}; times the data are decoded: {plan['decodes']}"
    yield f"workers:      {plan['workers']}"
    yield f"peak memory:  {format_size(plan['peak_memory_bytes'])}"
    yield f"output size:  {format_size(plan['output_bytes'])}"
    keys = "repeats", "blocks", "block_size", "decodes", "workers"
    rows = [
        [
            stage["name"],
            *(f"{stage[key]:,}" if key in stage else "" for key in keys),
            format_size(stage["peak_memory_bytes"]),
        ]
        for stage in plan["stages"]
    ]
    yield from _table(
        ["stage", "repeats", "blocks", "block size", "decodes", "workers", "memory"], rows, left=1
    )


def _table(header: list[str], rows: list[list[str]], left: int) -> Iterator[str]:
    """The first `left` columns are aligned left, the others right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = (
            c.ljust(w) if i < left else c.rjust(w)
            for i, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()


def _some(items: Sequence[str], between: str = ", ") -> str:
    more = f" and {len(items) - _HEAD_ROWS:,} more" if items[_HEAD_ROWS:] else ""
    return between.join(items[:_HEAD_ROWS]) + more
