"""The Gram route, for few samples: the n × n matrix ZZᵀ over column blocks, then W = UᵀZ."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.plan import Cost, PassPlan, Stage, together
from streampca.engine.sweep import Pass
from streampca.numerics import eigensolve, precision, scatter, spectrum
from streampca.numerics.centring import subtract_row
from streampca.numerics.preparation import Preparation, find_gaps
from streampca.numerics.spectrum import Frame
from streampca.passes.problem import Problem, Solution
from streampca.passes.products import ProductPass
from streampca.passes.route import Route
from streampca.passes.rows import RowPass, blocks_of, flops
from streampca.storage.matrix.samples import Samples
from streampca.types import COLUMNS, FLOAT64, DType, Floats, Indices, Layout, Matrix, Span

TILE_COLUMNS = 4096, 2**14  # the fewest and the most


@dataclass(frozen=True)
class Gram(Route):
    name = "gram"

    def stages(self) -> list[Stage]:
        session, problem = self.session, self.problem
        n_rows, count = problem.samples.shape[0], problem.count
        solving = 8 * n_rows * (2 * n_rows + count) + eigensolve.work_bytes(n_rows, count)
        if isinstance(problem.goal.options.n_components, float):
            count = 1  # the rest is checked once the eigenvalues say how many there are
        seconds = eigensolve.seconds(n_rows, problem.count)
        return together(
            lambda: session.plan(self.survey_pass()),
            *[lambda: session.plan(self._rows_pass(problem))] * self._rows_differ,
            lambda: session.plan(_GramPass(problem.samples, problem.preparation, self.dtype)),
            lambda: session.plan_stage("eigensolve", solving, seconds),
            lambda: session.plan(self._recovery_pass(problem, count)),
            lambda: self._plan_model(count),
        )

    def could_win(self) -> bool:
        """Planning blocks of columns reads every index of a CSR matrix, so tall data are spared."""
        return self.problem.samples.shape[0] < self.problem.width

    def solve(self) -> Solution:
        session, (problem, tally, frame) = self.session, self.survey()
        everything = np.arange(problem.samples.shape[0])
        rows = _Rows(everything, np.ones(len(everything)), np.ones(len(everything)))
        if self._rows_differ:
            rows = session.sweep(self._rows_pass(problem)).in_order()

        def left_vectors() -> spectrum.Spectrum:
            job = _GramPass(problem.samples, problem.preparation, self.dtype, frame, rows)
            gram = scatter.symmetrize(session.sweep(job).copy())  # the checkpoint keeps its own
            count = problem.goal.count(tally.n_rows, problem.width)
            values, vectors = session.solve(
                lambda: eigensolve.leading_eigenpairs(gram, count), len(gram)
            )
            session.checkpoint.drop(job.name)
            return problem.goal.keep(spectrum.Spectrum(values * frame.unit, vectors), frame)

        left = session.checkpoint.remember(
            f"{self.dtype} left vectors", spectrum.Spectrum, left_vectors
        )
        self.vouch(precision.leaves_room(left.variances))
        count = len(left.variances)
        self._plan_model(count)
        coefficients = np.zeros((len(everything), count), self.dtype)
        coefficients[rows.indices] = left.components.T * np.sqrt(rows.weights)[:, None]
        job = self._recovery_pass(problem, count)
        products = session.sweep(replace(job, origin=frame.origin, coefficients=coefficients))
        session.checkpoint.drop(job.name)
        found = spectrum.from_scaled_components(products, frame).finished(count)
        self.vouch(precision.agree(left.variances, found.variances))
        return Solution.of(problem.preparation, tally, frame, found, self.dtype.name)

    @property
    def _rows_differ(self) -> bool:
        preparation = self.problem.preparation
        drops = preparation.missing == "drop-samples"
        return bool(drops or preparation.normalize_total or self.problem.samples.weights)

    def _rows_pass(self, problem: Problem) -> "_RowsPass":
        return _RowsPass(problem.samples, problem.preparation, FLOAT64)

    def _recovery_pass(self, problem: Problem, count: int) -> ProductPass:
        name, kept = f"{self.dtype} component pass", 16 * count * problem.samples.shape[0]
        settings = problem.samples, problem.preparation, self.dtype, count, name, kept
        return ProductPass(*settings, multiplies_twice=False)

    def _plan_model(self, count: int) -> Stage:
        return self.session.plan_stage(
            "model", 8 * (3 * count + 12) * self.problem.samples.shape[1]
        )


@dataclass(frozen=True)
class _Rows:
    """What a block of columns cannot tell about its rows: which count, and how they are scaled."""

    indices: Indices
    factors: Floats
    weights: Floats

    def in_order(self) -> "_Rows":
        order = np.argsort(self.indices)
        return _Rows(self.indices[order], self.factors[order], self.weights[order])


@dataclass(frozen=True)
class _RowsPass(RowPass[_Rows]):
    name = "row pass"
    result_type = _Rows

    def cost(self) -> Cost:
        return Cost(
            self.tile_rows(1), self.preparing_bytes, 1e-9 * self.entries, 48 * self.samples.shape[0]
        )

    def run(self, steps: Iterator[Span], plan: PassPlan) -> _Rows:
        found = _Rows(np.arange(0), np.empty(0), np.empty(0))
        for tile in self.tiles(steps, plan):
            complete = self.preparation.close_gaps(tile.values, find_gaps(tile.values))
            keep = slice(None) if complete is None else complete
            factors = self.preparation.row_factors(tile.values)
            weights = np.ones(len(factors)) if tile.weights is None else tile.weights
            found = self.merge(found, _Rows(tile.rows[keep], factors[keep], weights[keep]))
        return found

    def merge(self, a: _Rows, b: _Rows) -> _Rows:
        return _Rows(
            np.r_[a.indices, b.indices], np.r_[a.factors, b.factors], np.r_[a.weights, b.weights]
        )


@dataclass(frozen=True)
class _GramPass(Pass[Floats]):
    """The lower triangle of ZZᵀ, with unit trace. A pass that is only planned has no frame."""

    samples: Samples
    preparation: Preparation
    dtype: DType
    frame: Frame | None = None
    rows: _Rows | None = None
    result_type = np.ndarray

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.dtype} Gram pass"

    def layout(self) -> Layout:
        return self.samples.source.layout(COLUMNS)

    def cost(self) -> Cost:
        n_rows, n_features = self.samples.shape
        threads = scatter.scratch_bytes(n_rows, self.dtype)
        kept_share = len(self.preparation.columns) / n_features
        return Cost(
            tile_lines=int(np.clip(2**19 // n_rows, *TILE_COLUMNS)),
            tile_line_bytes=128 + n_rows * (3 * self.dtype.itemsize + 2),
            line_seconds=n_rows * 1e-9 + kept_share * n_rows**2 / flops(self.dtype),
            partial_bytes=8 * n_rows**2,
            worker_bytes=threads,
            shared_bytes=80 * n_features,
            thread_bytes=threads + 2**23 if n_rows > scatter.PANEL else 0,
        )

    def run(self, steps: Iterator[Span], plan: PassPlan) -> Floats:
        assert self.frame is not None and self.rows is not None
        gram = scatter.Scatter(len(self.rows.indices), plan.threads)
        for columns, block in blocks_of(self.samples.source, steps, plan, COLUMNS):
            for some in columns.split_evenly(plan.tile_lines):
                tile = block[:, some.shifted(-columns.start).slice]
                gram.add(self._standardized(tile, some, self.frame, self.rows).T)
            del block, tile
        gram.matrix *= 1 / self.frame.divisor / self.frame.unit
        return gram.matrix

    def _standardized(self, tile: Matrix, features: Span, frame: Frame, rows: _Rows) -> Floats:
        tile = tile if isinstance(tile, np.ndarray) else tile.toarray()
        tile = tile if len(rows.indices) == len(tile) else tile[rows.indices]
        tile = np.ascontiguousarray(tile)
        factors = rows.factors if self.preparation.normalize_total else None
        tile, _ = self.preparation.window(features).apply(
            tile, self.dtype, find_gaps(tile), factors
        )

        kept = slice(*np.searchsorted(self.preparation.columns, features))
        origin, multiplier = frame.origin[kept], frame.multiplier[kept]
        shift = origin.shift.astype(self.dtype)
        subtract_row(tile, shift)
        subtract_row(tile, ((origin.shift - shift) + origin.residual).astype(self.dtype))
        if (multiplier != 1).any():
            tile *= multiplier
        if (rows.weights != 1).any():
            tile *= np.sqrt(rows.weights)[:, None]
        return np.asarray(tile)

    def merge(self, a: Floats, b: Floats) -> Floats:
        a += b
        return a
