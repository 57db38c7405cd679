"""A whole workload in one module: each worker makes some bytes, and the next one counts them."""

import os
from typing import ClassVar, Literal

import pandas as pd

from dask_ballast.workloads.forecast import Cost, Forecast, positive
from dask_ballast.workloads.supersteps.parts import Part
from dask_ballast.workloads.supersteps.submitting import Superstep, memory_limits
from dask_ballast.workloads.workload import Settings, Workload


def add_ring(add, workers):
    made = [add(Part("ring-make", worker)) for worker in range(workers)]
    return [add(Part("ring-count", worker, (made[worker - 1],))) for worker in range(workers)]


class RingSettings(Settings):
    kind: Literal["ring"]
    size: int


class Ring(Workload):
    settings_type = RingSettings

    def __init__(self, settings, seed):
        self._size = settings.size

    def run(self, client, loaded, step):
        names = list(memory_limits(client))
        with step() as record:
            superstep = Superstep(client, record.number)

            def add(part):
                call = (os.urandom, self._size) if part.phase == "ring-make" else (len, *part.inputs)
                return superstep.add(part.phase, part.on(names), *call)

            return client.gather(superstep.submit(add_ring(add, len(names))))

    def result(self, answer):
        return pd.DataFrame({"received": answer})


class RingForecast(Forecast):
    settable: ClassVar = {"size": positive(int)}

    def __init__(self, run):
        pass

    def script(self, cluster, keys):
        costs = {"ring-make": Cost(keys["size"], keys["size"] * 1e-9), "ring-count": Cost()}
        counts = add_ring(lambda part: cluster.add(part, costs[part.phase]), len(cluster.names))
        yield from cluster.submit(counts)
        yield counts
