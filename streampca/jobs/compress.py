"""`compress` and `decompress`."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data import matching
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.picked import Picked
from streampca.engine.plan import Plan
from streampca.engine.planning import Stage, plan_stage, together
from streampca.engine.run import Run
from streampca.errors import InputError, MemoryLimitError, OptionError, StreamPCAError
from streampca.jobs import fit, modelling, transform
from streampca.jobs.alignment import Alignment
from streampca.jobs.counted import within_counts
from streampca.jobs.outputs import RowOutput
from streampca.model import Model, compressing, file, scoring
from streampca.model.compressing import Encoder
from streampca.numerics.coding import Lattice
from streampca.numerics.tiles import Tile
from streampca.options import Path
from streampca.reductions.ranges import GatheringReduction, Range, RangeReduction
from streampca.reductions.writing import Results, WritingReduction
from streampca.solvers.fitting import Fit
from streampca.solvers.problem import Problem
from streampca.steps.features import asked_for
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT32, FLOAT64, DType, Span
from streampca.write.archive import ArchiveWriter
from streampca.write.writer import Contents

_CHUNK_VALUES, _LEAST_CHUNK_VALUES, _LEAST_CHUNKS = 2**20, 2**17, 32
_WITHOUT_HALVES = ".nc", ".tif", ".tiff"  # NetCDF and GDAL have no half precision
_MOST_COMPONENTS, _MOST_COMPONENT_VALUES = 256, 2**23
_ROWS_FOR_EACH_COMPONENT = 12  # with fewer, it would not hold for the other rows
_SIDE, _PRODUCTS = 1536, 5e10  # the fit for choosing k has no larger a matrix, and no more work


def plan(
    run: Run, data: Any, output: Path, model: Model | Path | None, save_model: Path | None
) -> Plan[None]:
    if run.options["max_error"] is None:
        raise OptionError("compress needs --max-error: a number in the data's units, or such as 1%")
    targets = fit.refuse_nested(run, output, save_model)
    given = None if model is None else transform.load(run, model)
    if given:
        transform.refuse_fitting_options(run, save_model)
        scoring.matched(run, samples := scoring.open_for(run, data, given), given)
        _refuse_steps(given.preparation)
    else:
        samples = run.distinct(run.open(data))
    if samples.features.variables:
        raise OptionError("--max-error is in the units of one variable; compress each on its own")
    if not samples.shape[0]:
        raise InputError(f"{samples.label} holds no samples")
    run.resume(samples, *targets, given and given.marks)
    model_file = None if save_model is None else run.claim(save_model)
    store = _Store(run, samples, output)
    samples, counting = within_counts(run, samples)
    store.take(samples)
    candidates = None if given else _Candidates(run, samples, is_saved=bool(model_file))
    stages = (
        candidates.plan(store) if candidates else store.plan(given.n_components if given else 0)
    )

    def execute() -> tuple[None, dict[str, Any]]:
        fitted = candidates.model() if candidates else given
        facts = store.write(fitted, chooses_count=not (given or run.options["n_components"]))
        if model_file and fitted:
            file.write(fitted, model_file)
            facts["model"] = str(model_file.target)
        store.publish()
        return None, facts

    return Plan(execute, [*counting, *stages])


def _refuse_steps(preparation: Preparation) -> None:
    """The store must decode to the same bits everywhere, which only a linear map does."""
    if steps := [step.flag for step in preparation.steps[1:] if not step.keeps_values]:
        raise OptionError(f"{steps[0]} cannot be undone exactly, so compress cannot take it")


class _Candidates:
    """The fit that gives the components to code with.

    Without -k there are as many as memory allows; and unless the model is to be saved, they come
    from part of the rows.
    """

    def __init__(self, run: Run, samples: Data, is_saved: bool) -> None:
        n_rows, width = samples.shape
        preparation = asked_for(run, samples, "" if run.is_given("missing") else "mean")
        _refuse_steps(preparation)
        self._run, self._alignment = run, Alignment(run, samples.features)
        self._is_optional = not (is_saved or run.options["n_components"])
        self._most = _MOST_COMPONENTS
        enough = _SIDE if width > _SIDE else max(_SIDE, int(_PRODUCTS / width**2))
        if self._is_optional and enough < n_rows:
            rows = (np.arange(*band) for band in compressing.bands(n_rows, enough))
            samples = samples.take(Picked.at(n_rows, rows))
            self._most = min(self._most, enough // _ROWS_FOR_EACH_COMPONENT)
        preparation, samples = preparation.bound(samples)
        goal = modelling.goal_for(run, samples.described, samples.members[0].home)
        self._problem = Problem(samples, preparation, goal)

    def plan(self, store: "_Store") -> list[Stage]:
        problem, (n_rows, width) = self._problem, self._problem.samples.shape
        most = min(self._most, max(1, _MOST_COMPONENT_VALUES // width), n_rows, width)
        while True:
            if not self._run.options["n_components"]:
                options: Any = {**self._run.options, "n_components": most}
                problem = replace(
                    problem, goal=replace(problem.goal, options=options, takes_fewer=True)
                )
            self._fit = Fit(self._run, problem)
            try:
                return together(self._fit.plan, partial(store.plan, self._fit.count))
            except MemoryLimitError:
                if most == 1 or self._run.options["n_components"]:
                    raise
                most //= 2

    def model(self) -> Model | None:
        """None where nothing was asked for, and the data have no components."""
        run, samples = self._run, self._problem.samples
        try:
            with run.caching():
                solution = self._fit.solve()
        except InputError:
            if self._is_optional:
                return None  # an input that cannot be read stops the next pass
            raise
        inputs, choice = [member.label for member in samples.members], self._fit.choice
        return modelling.model_of(
            run, solution, samples.described, inputs, choice, self._alignment
        )[0]


class _Store(RowOutput):
    """The compressed store."""

    kind = "archive"

    def plan(self, count: int) -> list[Stage]:
        capacity, width = self._run.capacity, self.samples.shape[1]
        n_trial_rows = self._trial()[0].count
        choosing = (
            8 * (5 * count * width + 4 * n_trial_rows * width) + 80 * compressing.TRIAL_VALUES
        )
        return together(
            lambda: self._ranges().plan(capacity),
            lambda: self._trial()[0].plan(capacity),
            lambda: plan_stage("trial coding", choosing, 0.5, capacity),
            lambda: self.planned(self._coding(count, width, self.samples.dtype, np.dtype("i4"))),
        )

    def write(self, model: Model | None, chooses_count: bool) -> dict[str, Any]:
        """Returns facts for the summary."""
        run, samples = self._run, self.samples
        encoder = run.once("coding", lambda: self._encoder(model, chooses_count))
        coder, count = encoder.coder, len(encoder.basis.directions)
        assert isinstance(self.writer, ArchiveWriter) and self.output
        self.writer.coder, bound = coder, coder.lattice.bound
        coding = self._coding(
            count, len(coder.columns), np.dtype(coder.lattice.dtype), coder.residual_dtype
        )
        sums = self.fill(replace(coding, compute=encoder.encode))
        if (largest := sums["max_error"].value) > bound:
            raise StreamPCAError(
                f"{coder.lattice.dtype} cannot hold these values to within {bound:g}"
            )
        with self.output.target.writing():
            size = self.output.staging.fs.du(self.output.staging.path)
        stored = sum(m.source.shape[0] * m.stored_dtype.itemsize for m in samples.members)
        return {
            "n_samples": samples.shape[0],
            "n_features": samples.shape[1],
            "n_components": count,
            "bytes": size,
            "ratio": stored * samples.shape[1] / size,
            "error_bound": bound,
            "max_error": largest,
            "rms_error": bound * math.sqrt(sums["squares"] / max(1, sums["n_values"])),
            "output": str(self.output.target),
        }

    def _encoder(self, model: Model | None, chooses_count: bool) -> Encoder:
        run, samples = self._run, self.samples
        found = run.reduce(self._ranges())
        lattice, columns = self._lattice(found), np.flatnonzero(found.is_there)
        rows = run.reduce(*self._trial())[:, columns]
        places = matching.lookup(model.description.features, samples.features) if model else None
        numbers = columns if places is None else places[columns]
        basis = compressing.basis_of(model, numbers, lattice, rows, samples.shape[0])
        with np.errstate(all="ignore"):
            basis = compressing.smallest(basis, lattice, rows, self._chunk_rows, chooses_count)
        return Encoder(lattice, basis, samples.shape[1], columns)

    def _lattice(self, found: Range) -> Lattice:
        samples, asked = self.samples, self._run.options["max_error"]
        low, high = (found.low, found.high) if found.low <= found.high else (0.0, 0.0)
        assert asked is not None
        bound = float(asked[:-1]) / 50 * (high / 2 - low / 2) if isinstance(asked, str) else asked
        self._refuse_rounded(max(-low, high), bound)
        stored = np.result_type(*{member.stored_dtype for member in samples.members})
        dtype = stored if samples.source.is_sparse else samples.dtype
        dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
        # Packed values are unpacked to float64, which is far finer than a usual bound.
        if dtype == FLOAT64 and samples.score_dtype == FLOAT32 and 2**18 * bound > max(-low, high):
            dtype = FLOAT32
        return Lattice.of(bound, low, high, found.are_whole, dtype)

    def _refuse_rounded(self, largest: float, bound: float) -> None:
        """Integers that are read as float64 may have lost more than the bound before any coding."""
        source, arrays = self.samples.source, (each.arrays[0] for each in self.samples.members)
        has_integers = any(array.dtype.kind in "iu" or array.is_from_integers for array in arrays)
        is_rounded = has_integers and (source.dtype.kind == "f" or source.is_sparse)
        if is_rounded and largest >= 2**53 and bound < (least := 2**11 * math.ulp(largest)):
            raise InputError(
                f"{self.samples.label} has integers that are read as floats, which round values as "
                f"large as {largest:.3g}; they need a bound of {least:.0f}, or else a dense array "
                "of integers without a no-data value"
            )

    @property
    def _raw(self) -> tuple[Data, Preparation, DType]:
        return self.samples, Preparation.none(self.samples.shape[1]), FLOAT64

    @property
    def _chunk_rows(self) -> int:
        """Short enough for one sample to be read quickly, and long enough to code well."""
        n_rows, width = self.samples.shape
        values = min(_CHUNK_VALUES, max(_LEAST_CHUNK_VALUES, n_rows * width // _LEAST_CHUNKS))
        # Equal chunks, as the zeros that pad a short last one would spoil its coding.
        return next(Span(0, n_rows).split_evenly(max(1, values // width))).size

    def _ranges(self) -> RangeReduction:
        samples, preparation, _ = self._raw
        return RangeReduction(
            "range pass", samples, preparation, np.promote_types(samples.dtype, FLOAT32)
        )

    def _trial(self) -> tuple[GatheringReduction, list[Span]]:
        n_rows, width = self.samples.shape
        bands = compressing.bands(n_rows, max(16, compressing.TRIAL_VALUES // width))
        # From the far end: on rows that the fit has seen, even its noise would seem worth keeping.
        spans = [Span(n_rows - band.stop, n_rows - band.start) for band in reversed(bands)]
        return GatheringReduction("trial pass", *self._raw, sum(s.size for s in spans)), spans

    def _coding(self, count: int, width: int, dtype: DType, whole: DType) -> WritingReduction:
        contents = Contents(
            Axes(self.samples.shape[:1]),
            {"scores": Axes((count,)), "residuals": Axes((width,)), "exact": Axes((width,))},
            dtype,
            self._chunk_rows,
            dtypes={"scores": whole, "residuals": whole},
        )
        return WritingReduction("coding pass", *self._raw, contents, count, copies=1)


def plan_decompression(run: Run, store: Any, output: Path) -> Plan[None]:
    samples, counting = within_counts(run, run.open(store))
    if samples.members[0].kind != "archive":
        raise InputError(f"{samples.label} is not a store that compress wrote")
    run.resume(samples, run.locate(output))
    rows = RowOutput(run, samples, output)
    is_widened = samples.dtype == np.float16 and run.locate(output).suffix in _WITHOUT_HALVES
    contents = rows.like_input(
        replace(samples.described, dtype=FLOAT32 if is_widened else samples.dtype)
    )
    raw = Preparation.none(samples.shape[1])
    copying = WritingReduction("decoding pass", samples, raw, FLOAT64, contents, 0, _as_read)

    def execute() -> tuple[None, dict[str, Any]]:
        rows.fill(copying)
        rows.publish()
        counts = {"n_samples": samples.shape[0], "n_features": samples.shape[1]}
        return None, {**counts, "output": str(run.locate(output))}

    return Plan(execute, [*counting, rows.planned(copying)], contents.nbytes())


def _as_read(tile: Tile) -> Results:
    return Results({"reconstruction": tile.values})
