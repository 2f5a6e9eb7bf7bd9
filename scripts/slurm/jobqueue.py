"""Fit and transform on dask workers that SLURM starts. Needs dask-jobqueue."""

import argparse

from dask_jobqueue import SLURMCluster
from distributed import Client

import streampca

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("inputs", nargs="+")
parser.add_argument("-k", type=int, required=True, help="the number of components")
parser.add_argument("--jobs", type=int, default=2, help="how many workers to ask SLURM for")
parser.add_argument("--cores", type=int, default=1, help="for each worker")
parser.add_argument("--memory", default="1500MB", help="for each worker")
parser.add_argument(
    "--interface",
    default="lo",
    help="the network that the nodes share, such as ib0; the default serves only one node",
)
arguments = parser.parse_args()

# dask's dashboards would otherwise listen on every network.
loopback = "127.0.0.1:0"
cluster = SLURMCluster(
    cores=arguments.cores,
    processes=1,
    memory=arguments.memory,
    walltime="04:00:00",
    interface=arguments.interface,
    scheduler_options={"dashboard_address": loopback},
    worker_extra_args=["--dashboard-address", loopback],
)
with cluster, Client(cluster) as client:
    cluster.scale(jobs=arguments.jobs)
    client.wait_for_workers(arguments.jobs)  # the plan is made for the workers that are there
    model = streampca.fit_transform(
        arguments.inputs, "scores.zarr", save_model="model.h5", n_components=arguments.k
    )
print(model)
