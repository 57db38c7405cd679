import functools

import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest
from dask._task_spec import convert_legacy_graph
from dask.task_spec import Task

from dask_ballast.monitor.lines.functions import code_of


def logged(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x)

    return wrapper


def as_object(function):
    return type("Process", (), {"__call__": function})()


def codes(collection):
    [optimised] = dask.optimize(collection)
    return {code_of(key, spec) for key, spec in convert_legacy_graph(dict(optimised.dask)).items()} - {None}


WAYS = {
    "plain": lambda f: {code_of("process-1", Task("process-1", f, 1))},
    "partial": lambda f: {code_of("process-1", Task("process-1", functools.partial(f, 1)))},
    "decorated": lambda f: {code_of("process-1", Task("process-1", logged(f), 1))},
    "object": lambda f: {code_of("process-1", Task("process-1", as_object(f)))},
    "delayed": lambda f: codes(dask.delayed(f)(1)),
    "fused array": lambda f: codes((da.ones(4, chunks=2) + 1).map_blocks(f) * 2),
    "dataframe": lambda f: codes(dd.from_pandas(pd.DataFrame({"a": range(4)}), 2).map_partitions(f) + 1),
}


@pytest.mark.parametrize("way", WAYS)
def test_functions_of_one_name_are_told_apart_however_a_task_calls_them(way):
    one, other = lambda x: x + 1, lambda x: x * 2
    assert WAYS[way](one) == WAYS[way](one) != WAYS[way](other)


def test_no_attribute_of_an_argument_is_read():
    class Touchy:
        def __getattribute__(self, name):
            raise AssertionError(name)

    task = Task("abs-1", abs, 1)
    task.args = (Touchy(),)
    assert code_of("abs-1", task) is None
