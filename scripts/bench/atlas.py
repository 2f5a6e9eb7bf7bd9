"""The command that the single-cell page opens with, on a million cells."""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse

from bench.fits import Settings
from bench.measure import run_python
from bench.tables import print_outcomes

CELLS, GENES, DONORS, TYPES, COUNTS = 1_000_000, 20_000, 20, 40, 1500
OPTIONS = (
    "-k 50 --join inner --select obs/tissue=lung --select samples.nonzero=200: --select "
    "features.nonzero=3: --normalize-total 1e4 --log1p --variable-features 2000 --center-by "
    "obs/donor --standardize --clip 10 --memory-limit 1GB"
)


def atlas(settings: Settings) -> None:
    """From the raw counts of 1,000,000 cells in 20 files to scores, in 1 GB."""
    cells = round(CELLS * settings.store.scale) // DONORS
    folder = settings.store.folder / f"atlas-{cells * DONORS}x{GENES}"
    with settings.store.scratch() as scratch:
        folder.mkdir(exist_ok=True)
        for donor in range(DONORS):
            if not (path := folder / f"{donor}.h5ad").exists():
                print(f"Generating {path}", file=sys.stderr)
                _write_donor(Path(scratch, path.name), donor, cells)
                Path(scratch, path.name).rename(path)
        files = folder / "*.h5ad", "-o", Path(scratch, "atlas.h5ad")
        outcome = run_python("-m", "streampca", "fit-transform", *files, *OPTIONS.split())
    print_outcomes(f"{cells * DONORS:,} cells × {GENES:,} genes", {"fit-transform": outcome})


def _write_donor(path: Path, donor: int, cells: int) -> None:
    """Nine in ten cells are of the lung. Each donor lacks some genes, and has its own order."""
    import anndata
    import pandas as pd

    shared, random = np.random.default_rng(0), np.random.default_rng([1, donor])
    genes = random.permutation(GENES)[: GENES - 10]
    rates = shared.gamma(0.3, 1, GENES) * shared.gamma(2, 1, (TYPES, GENES))
    values = counts(rates[:, genes] * random.gamma(20, 1, len(genes)), cells, COUNTS, random)
    obs = {"donor": f"D{donor}", "tissue": np.where(random.random(cells) < 0.9, "lung", "blood")}
    obs = pd.DataFrame(obs, [f"D{donor}-{cell}" for cell in range(cells)])
    var = pd.DataFrame(index=[f"gene{gene}" for gene in genes])
    anndata.AnnData(values, obs, var).write_h5ad(path)


def counts(
    rates: np.ndarray, cells: int, depth: int, random: np.random.Generator
) -> scipy.sparse.csr_matrix:
    """Cells of the types whose relative rates are given, with `depth` counts on average."""
    quantiles = np.linspace(0, 1, 2**18, endpoint=False)
    shares = np.cumsum(rates, axis=1)
    tables = np.array([np.searchsorted(row, quantiles * row[-1]) for row in shares], np.int32)
    depths = random.gamma(4, depth / 4, cells).astype(int)
    starts = np.repeat(random.integers(len(rates), size=cells) * len(quantiles), depths)
    drawn = tables.ravel()[starts + random.integers(len(quantiles), size=len(starts))]
    parts = np.ones(len(drawn), np.float32), drawn, np.r_[0, np.cumsum(depths)]
    by_gene = scipy.sparse.csr_matrix(parts, shape=(cells, rates.shape[1])).tocsc()
    by_gene.sum_duplicates()
    return by_gene.tocsr()
