"""What is fuzzed. Each target makes its seeds in a folder, and returns a function that runs a case.

A case passes if it ends in a result or in one of our own errors, and where the right result is
known, in that one.
"""

import contextlib
import itertools
import pickle
import shutil
from pathlib import Path

import cftime
import h5py
import netCDF4
import numpy as np
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError, parsers
from streampca.data import times
from streampca.errors import MemoryLimitError
from streampca.types import Span
from tests.support import planted

RELEASED = Path(__file__).parents[1] / "compatibility" / "version-1"
REFUSALS = InputError, MemoryLimitError
_EXTREMES = 0, 1, 2, 3, 0x7F, 0xFF, 2**15, 2**31 - 1, 2**31, 2**32 - 1, 2**62, 2**64 - 1


def damaged(data, random, within=None):
    """Bytes with a few flips, extreme numbers, zeroed runs, moved runs or a cut."""
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at, kind = random.randrange(min(within or len(data), len(data)) or 1), random.randrange(7)
        size = random.choice([1, 4, 16, 64, 512, 4096])
        if kind < 2 and data:
            data[at] ^= 1 << random.randrange(8)
        elif kind == 2:
            width = random.choice([4, 8])
            number = random.choice(_EXTREMES) % 256**width
            data[at - at % 4 : at - at % 4 + width] = number.to_bytes(
                width, random.choice(["big", "little"])
            )
        elif kind == 3:
            data[at : at + size] = bytes(len(data[at : at + size]))
        elif kind == 4:
            run = data[random.randrange(len(data) or 1) :][: len(data[at : at + size])]
            data[at : at + len(run)] = run
        else:
            data[at:] = bytes(len(data) - at) if kind == 5 else b""
    return bytes(data)


def garbled(text, random, alphabet):
    for _ in range(random.randrange(4)):
        at = random.randrange(len(text) + 1)
        new = random.choice(["", *alphabet, "9" * random.choice([5, 30, 400, 5000])])
        text = text[:at] + new + text[at + random.randrange(3) :]
    return text


def read_all(path, **options):
    samples = streampca.open_source(path, **options)
    return samples.source.read_rows(Span(0, samples.shape[0]))


def chunks(folder):
    """The chunks that we decode ourselves, and the indexes of shards."""
    data = planted(1200, 8).round(2)
    layouts = {
        "zstd": {"compressors": zarr.codecs.ZstdCodec(checksum=True)},
        "unchecked": {},
        "blosc": {"compressors": zarr.codecs.BloscCodec()},
        "plain": {"compressors": None},
        "shards": {"shards": (1000, 8)},
    }
    for name, layout in layouts.items():
        zarr.create_array(folder / f"{name}.zarr", data=data, chunks=(500, 8), **layout)
    with h5py.File(folder / "x.h5", "w") as file:
        for name in ("gzip", "shuffle"):
            layout = {"chunks": (500, 8), "compression": "gzip", "shuffle": name == "shuffle"}
            file.create_dataset(name, data=data, **layout)

    def run(random):
        name = random.choice([*layouts, "gzip", "shuffle"])
        if name in layouts:
            path, options = folder / f"{name}.zarr", {}
            whole = (chunk := path / "c" / str(random.randrange(2)) / "0").read_bytes()
            chunk.write_bytes(damaged(whole, random, random.choice([None, 32])))
        else:
            path, options = shutil.copy(folder / "x.h5", folder / "case.h5"), {"dataset": name}
            with h5py.File(path, "r+") as file:
                _, stored = file[name].id.read_direct_chunk((500, 0))
                file[name].id.write_direct_chunk((500, 0), damaged(stored, random) or b"x")
        try:
            found = read_all(path, **options)
        except REFUSALS:
            return "refused"
        finally:
            if name in layouts:
                chunk.write_bytes(whole)
        if name in ("zstd", "gzip", "shuffle"):  # these have a checksum
            assert_array_equal(found, data)
        return "read"

    return run


def netcdf3(folder):
    seeds = []
    forms = "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"
    for form, length in itertools.product(forms, (None, 5)):
        with netCDF4.Dataset(folder / "seed.nc", "w", format=form) as file:
            file.title = "fuzz"
            for dim, size in {"time": length, "lat": 3, "letter": 2}.items():
                file.createDimension(dim, size)
            values = file.createVariable("v", "i2", ("time", "lat"), fill_value=-1)
            values[:] = np.arange(15).reshape(5, 3)
            values.setncatts({"scale_factor": 0.5, "valid_range": [0, 99], "coordinates": "name"})
            file.createVariable("time", "f8", ("time",))[:] = np.arange(5)
            file["time"].units = "days since 2000-01-01"
            file.createVariable("lat", "f4", ("lat",))[:] = 0, 30, 60
            file.createVariable("name", "S1", ("lat", "letter"))[:] = b"a"
        seeds.append((folder / "seed.nc").read_bytes())

    def run(random):
        (path := folder / "case.nc").write_bytes(damaged(random.choice(seeds), random))
        try:
            streampca.inspect(path)
            read_all(path)
        except REFUSALS:
            return "refused"
        return "read"

    return run


def time_units(folder):
    calendars = "standard", "proleptic_gregorian", "noleap", "360_day", "julian", "all_leap"

    def units(random):
        date = "-".join(str(random.randint(*ends)) for ends in ((1600, 2100), (1, 12), (1, 28)))
        clock = f" {random.randrange(24):02}:{random.randrange(60):02}:{random.randrange(60):02}"
        zone = random.choice(["", "Z", " +02:00", " -06:30"])
        return f"{random.choice(['days', 'hours', 'minutes', 'seconds'])} since {date}{clock}{zone}"

    def run(random):
        calendar = random.choice(calendars)
        own, wanted = ({"units": units(random), "calendar": calendar} for _ in range(2))
        values = np.array([random.randint(-(10**4), 10**4) / random.choice([1, 4])])
        dates = cftime.num2date(values, own["units"], calendar)
        expected = cftime.date2num(dates, wanted["units"], calendar)
        assert_allclose(times.converted(values, own, wanted), expected, rtol=1e-12, atol=1e-6)

        words = " ", "  ", "T", ":", "-", "+", ".", "0", "nano", "months", "UTC", "٣", "\0", "\n"
        own = {key: garbled(text, random, words) for key, text in own.items()}
        own["calendar"] = random.choice([own["calendar"], calendar, calendar, calendar])
        odd = [np.nan, np.inf, 1e308, -(2**63), 2**64 - 1, True, "noon", np.float16(1), 7]
        values = np.array([random.choice(odd)])
        assert isinstance(times.described(values[0], own), str)
        try:
            assert times.converted(values, *random.sample([own, wanted], 2)).shape == (1,)
        except InputError:
            return "refused"
        return "read"

    return run


def sizes(folder):
    """And the other values of options."""
    factors = {"": 1, "B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "MiB": 2**20, "GiB": 2**30}
    others = parsers.components, parsers.jobs, parsers.axes, parsers.part, parsers.positive
    words = *"0.,-+e/ _kMGiB²٣\0", "nan", "inf", "1e999", "1e-999"

    def run(random):
        number, unit = random.randrange(1, 10**5), random.choice(list(factors))
        assert (
            parsers.size(text := f"{number}{random.choice(['', ' '])}{unit}")
            == number * factors[unit]
        )
        for parse in others:
            with contextlib.suppress(ValueError):
                parse(garbled(random.choice(["1", "0.5", "0,1", "1/4", "time"]), random, words))
        try:
            assert parsers.size(garbled(text, random, words)) >= 1
        except ValueError:
            return "refused"
        return "read"

    return run


def stored_files(folder):
    """Today's give what was written or are refused. The first release's have fewer checksums."""
    import xarray

    names = {"time": np.arange(40), "station": [f"station {j}" for j in range(6)]}
    field = xarray.DataArray(planted(40, 6), names, ("time", "station"), name="v")
    field.to_netcdf(folder / "field.nc")
    streampca.fit_transform(
        folder / "field.nc", folder / "scores.nc", save_model=folder / "model.h5"
    )
    streampca.accumulate(folder / "field.nc", folder / "statistics.h5")
    loaders = {
        "model.h5": streampca.Model.load,
        "statistics.h5": streampca.Statistics.load,
        "scores.nc": read_all,
    }
    seeds = [(home / name, load) for name, load in loaders.items() for home in (folder, RELEASED)]
    written = {path: pickle.dumps(load(path)) for path, load in seeds[:4:2]}

    def run(random):
        seed, load = random.choice(seeds)
        (path := folder / "case.h5").write_bytes(damaged(seed.read_bytes(), random))
        with contextlib.suppress(*REFUSALS):
            streampca.inspect(path)
        try:
            found = load(path)
        except REFUSALS:
            return "refused"
        assert seed not in written or pickle.dumps(found) == written[seed]
        return "read"

    return run


TARGETS = {target.__name__: target for target in (chunks, netcdf3, time_units, sizes, stored_files)}
