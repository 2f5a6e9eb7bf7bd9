"""Time streampca beside its peers and the machine's floor, and print Markdown tables.

The peers come with `pip install -e '.[benchmark]'`. The inputs take 12 GB, and are generated
on first use and kept.
"""

import argparse
from pathlib import Path
from tempfile import gettempdir

from bench import atlas, extras, fits, jobs, large, tables
from bench.contenders import CONTENDERS
from bench.datasets import Store
from bench.workloads import WORKLOADS

USUAL_SECTIONS = {
    "fit": fits.fit,
    "memory": fits.memory,
    "transform": extras.transform,
    "checkpoint": extras.checkpoint,
    "accumulate": extras.accumulate,
    "processes": extras.processes,
    "cold": extras.cold,
    "small": extras.small,
    "startup": extras.startup,
    "scaling": extras.scaling,
}
SECTIONS = USUAL_SECTIONS | {
    "larger-than-ram": large.larger_than_ram,
    "stream": large.stream,
    "large-d": large.large_d,
    "large-sparse": large.large_sparse,
    "jobs": jobs.jobs,
    "archive": jobs.archive,
    "cohorts": jobs.cohorts,
    "atlas": atlas.atlas,
}


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be positive")
    contenders = arguments.contenders or [
        *(name for name, contender in CONTENDERS.items() if not contender.slow),
        fits.FLOOR,
    ]
    if arguments.slow:
        contenders += [name for name, contender in CONTENDERS.items() if contender.slow]
    settings = fits.Settings(
        store=Store(arguments.data.resolve(), arguments.scale),
        repeats=arguments.repeats,
        workloads=[WORKLOADS[name] for name in arguments.workloads or WORKLOADS],
        contenders=contenders,
        jobs=arguments.jobs or [],
        baseline=arguments.baseline,
    )
    narrowed = arguments.workloads or arguments.contenders
    tables.print_machine()
    print(f"Repeats: {settings.repeats}. Times are medians, and peaks the highest seen.")
    for name in arguments.sections or (["fit"] if narrowed else USUAL_SECTIONS):
        SECTIONS[name](settings)


def _parser() -> argparse.ArgumentParser:
    sections = [
        f"{' ' if name in USUAL_SECTIONS else '*'} {name:17}{section.__doc__}"
        for name, section in SECTIONS.items()
    ]
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(["sections (* runs only when named):", *sections]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for short, long, choices, text in (
        ("-s", "--sections", SECTIONS, "listed below; with -w or -c, the default is fit alone"),
        ("-w", "--workloads", WORKLOADS, "for fit and memory: %(choices)s"),
        ("-c", "--contenders", [*CONTENDERS, fits.FLOOR], "for fit: %(choices)s"),
        ("-j", "--jobs", jobs.JOBS, "for jobs: %(choices)s"),
    ):
        parser.add_argument(short, long, nargs="+", choices=choices, metavar="NAME", help=text)
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="for jobs: another checkout")
    parser.add_argument("--slow", action="store_true", help="add the peers that take minutes")
    parser.add_argument("-r", "--repeats", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(gettempdir(), "streampca-benchmark"),
        metavar="DIR",
        help="where the inputs are kept; default: %(default)s",
    )
    parser.add_argument(
        "--scale",
        type=float,
        default=1.0,
        metavar="FACTOR",
        help="resize the inputs, such as by 0.02 to try the benchmark out",
    )
    return parser
