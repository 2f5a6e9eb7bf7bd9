"""The benchmark behind scripts/benchmark.py.

workloads, datasets     what is measured, and its cache on disk
generate, formats       seeded rows, and how they are stored and read back
reference               the float64 variances that errors are measured against
contenders, floors      what is timed
measure, tables         how it is timed and printed
fits, extras, large     the sections of the output

Timed processes import these modules too, so anything heavier than NumPy and h5py is imported
where it is used: one contender's libraries must not count toward another's peak memory.
"""
