"""Genotypes of a few populations, and PLINK's files of them."""

from pathlib import Path

import numpy as np

from tests.support import svd


def genotypes(n=103, d=400, seed=0, missing=0.03):
    """People × variants, with NaN for a missing call."""
    random = np.random.default_rng(seed)
    common = random.uniform(0.01, 0.99, d)
    frequencies = random.beta(5 * common, 5 * (1 - common), (5, d))
    counts = random.binomial(2, frequencies[random.integers(0, 5, n)]).astype(float)
    counts[random.random((n, d)) < missing] = np.nan
    return counts


def variants(d):
    """The lines of a .bim, on two chromosomes."""
    return [
        [1 + (2 * at >= d), f"rs{at}", 0, 100 + at, "ACGT"[at % 4], "CGTA"[at % 4]]
        for at in range(d)
    ]


def write_bed(path, counts, bim=None, first_person=0):
    path, (n, d) = Path(path), counts.shape
    codes = np.zeros((d, n + -n % 4), np.uint8)
    codes[:, :n] = np.select([counts == 2, counts == 1, counts == 0], [0, 2, 3], 1).T
    packed = sum(codes[:, place::4] << 2 * place for place in range(4))
    path.write_bytes(b"l\x1b\x01" + packed.tobytes())
    lines = ("\t".join(map(str, line)) + "\n" for line in bim or variants(d))
    path.with_suffix(".bim").write_text("".join(lines))
    people = range(first_person, first_person + n)
    path.with_suffix(".fam").write_text("".join(f"f{at // 3} p{at} 0 0 1 -9\n" for at in people))
    return path


def write_chromosomes(folder, counts):
    half, bim = (counts.shape[1] + 1) // 2, variants(counts.shape[1])
    write_bed(folder / "chr1.bed", counts[:, :half], bim[:half])
    write_bed(folder / "chr2.bed", counts[:, half:], bim[half:])


def binomial(counts, like=None):
    """Filled, centred and scaled by the means of `like`."""
    means = np.nanmean(counts if like is None else like, axis=0)
    deviations = np.sqrt(means * (1 - means / 2))
    return np.nan_to_num((counts - means) / np.where(deviations > 0, deviations, 1))


def reference(counts, k=4):
    return svd(binomial(counts), k)


def are_common(counts):
    frequencies = np.nanmean(counts, axis=0) / 2
    return np.minimum(frequencies, 1 - frequencies).round(12) >= 0.05


def write_cohorts(folder):
    """For the manual."""
    counts = genotypes(160)
    write_chromosomes(folder, counts[:120])
    write_bed(folder / "new.bed", counts[120:, :300], variants(400)[:300], first_person=120)
