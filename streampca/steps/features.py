"""--features, and the preparation that the options give before any data are read."""

from typing import Any

import numpy as np

from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.doubts import doubt
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.read.side_arrays import is_list_file, named, read_feature_array, read_names
from streampca.steps.center_by import shares_in
from streampca.steps.preparation import Preparation
from streampca.types import Array, Indices

_GENES = "Gene Expression"


def asked_for(run: Run, samples: Data, missing: str = "") -> Preparation:
    """The preparation that the options ask for. `missing` takes the place of that option."""
    options = run.options
    features, given = samples.features, options["features"]
    columns: Indices = np.arange(features.size)
    if is_list_file(given, samples):
        names = read_names(Location.of(given, samples.storage_options), features)
        columns = _selected(named(names, features, given), features)
    elif _is_list_of_names(given):
        columns = _selected(named([*given], features, "features"), features)
    elif given is not None:
        values = read_feature_array(given, features, samples.home, samples.storage_options)
        columns = _selected(values, features)
    if "missing" not in run.named:
        missing = missing or samples.members[0].gap_rule
    shares = shares_in(samples, options["regress_out"] or ())
    tree = {**options, "missing": missing or options["missing"], "shares": shares}
    preparation = Preparation.of(tree, features.size, columns)
    preparation.check(samples)
    _doubt_mixed_types(samples, slice(None) if preparation.counts_all_features else columns)
    return preparation


def _doubt_mixed_types(samples: Data, columns: Indices | slice) -> None:
    """Cell Ranger counts antibodies and guides with the genes; scanpy reads only the genes."""
    if (types := samples.feature_columns().get("feature_types")) is None:
        return
    kinds = types.values[columns].astype(str)
    others = kinds[(kinds != _GENES) & (kinds != "")]
    if others.size and _GENES in kinds:
        problem = (
            f"{len(others):,} of {len(kinds):,} features of {samples.label} are not genes but "
            f"{', '.join(dict.fromkeys(others))}"
        )
        remedy = f"keep the genes with --select 'var/feature_types={_GENES}'"
        doubt("feature-types", samples.reading.accept, problem, remedy)


def _is_list_of_names(given: Any) -> bool:
    is_flat = not isinstance(given, str | None) and getattr(given, "ndim", 1) == 1
    return is_flat and len(given) > 0 and all(isinstance(item, str) for item in given)


def _selected(given: Array, features: Axes) -> Indices:
    size = features.size
    # HDF5 and NetCDF have no booleans, so a mask may come as ones among zeros or fill values.
    if given.dtype.kind == "f":
        given = np.nan_to_num(given)
    if given.dtype.kind == "b" or (given.size == size > 2 and np.isin(given, (0, 1)).all()):
        columns = np.flatnonzero(one_each(given, features, "entries in the feature mask"))
    elif given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= size):
        raise InputError(f"features must be a boolean mask, or indices from 0 to {size - 1}")
    elif len(columns := np.unique(given).astype(np.intp)) < given.size:
        raise InputError("the feature indices repeat; name each feature once, or give a mask")
    if not columns.size:
        raise InputError("the selection of features is empty")
    return columns


def one_each(values: Array, features: Axes, what: str) -> Array:
    fits = values.size == features.size and (
        values.ndim == 1
        or len(features.shape) == 1
        or values.squeeze().shape == tuple(n for n in features.shape if n != 1)
    )
    if not fits or values.dtype.kind not in "biuf":
        raise InputError(
            f"the {what} are {values.dtype} of shape {values.shape}; they must be numbers, one for "
            f"each feature, in the shape {features.shape}"
        )
    return values.ravel()
