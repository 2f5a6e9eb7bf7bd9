"""Genotypes of 16 populations, as PLINK files. As a program: OUT.bed PEOPLE VARIANTS."""

import sys
from pathlib import Path

import numpy as np

POPULATIONS, MISSING = 16, 0.005
_LEVELS = 2**16


def write(path: Path, n_people: int, n_variants: int, random: np.random.Generator) -> None:
    """Each population has drifted from common frequencies, by an Fst from 0.005 to 0.05."""
    sizes = random.multinomial(n_people, random.dirichlet([5] * POPULATIONS))
    spread = 1 / np.geomspace(0.005, 0.05, POPULATIONS) - 1
    step = max(1, 2**20 // n_people)
    with path.open("wb") as file:
        file.write(b"l\x1b\x01")
        for start in range(0, n_variants, step):
            common = random.uniform(0.05, 0.95, (min(step, n_variants - start), 1))
            file.write(_calls(random.beta(common * spread, (1 - common) * spread), sizes, random))
    lines = (f"{1 + 22 * at // n_variants} rs{at} 0 {at + 1} A G\n" for at in range(n_variants))
    path.with_suffix(".bim").write_text("".join(lines))
    path.with_suffix(".fam").write_text("".join(f"f{i} p{i} 0 0 0 -9\n" for i in range(n_people)))


def _calls(frequencies: np.ndarray, sizes: np.ndarray, random: np.random.Generator) -> bytes:
    """One draw decides a call: in rising order it is missing, or has two, one or no alleles."""
    draws = random.integers(0, _LEVELS, (len(frequencies), sizes.sum()), np.uint16)

    def are_above(share: np.ndarray) -> np.ndarray:
        levels = ((MISSING + (1 - MISSING) * share) * (_LEVELS - 1)).astype(np.uint16)
        return (draws > levels.repeat(sizes, axis=1)).view(np.uint8)

    codes = 2 * are_above(frequencies**2) + are_above(1 - (1 - frequencies) ** 2)
    codes += draws < int(MISSING * _LEVELS)
    fours = np.pad(codes, [(0, 0), (0, -sizes.sum() % 4)]).view("<u4")
    return (fours | fours >> 6 | fours >> 12 | fours >> 18).astype(np.uint8).tobytes()


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), np.random.default_rng(0))
