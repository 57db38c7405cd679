"""TPC-H query 18: the customers of the largest orders. It groups by a key with millions of values."""

import dask.dataframe as dd
from job_inputs import ask_duckdb, digest, tpch

SHAPE = {"memory": "750MB", "threads": 4, "count": 2}
HELD_OUT = True
SCALE = 1
EXPECTED = (57, 1742411737)
SQL = """
select c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity) as units
from lineitem
join orders on o_orderkey = l_orderkey
join customer on c_custkey = o_custkey
group by all having units > 300 order by o_totalprice desc, o_orderdate limit 100
"""


def prepare():
    return tpch(SCALE)


def job(client):
    lineitem, orders, customer = (dd.read_parquet(prepare() / name) for name in ("lineitem", "orders", "customer"))
    units = lineitem.groupby("l_orderkey")["l_quantity"].sum().reset_index()
    large = units[units["l_quantity"] > 300][["l_orderkey"]].rename(columns={"l_orderkey": "large_key"})
    lines = (
        customer.merge(orders, left_on="c_custkey", right_on="o_custkey")
        .merge(lineitem, left_on="o_orderkey", right_on="l_orderkey")
        .merge(large, left_on="o_orderkey", right_on="large_key")
    )
    keys = ["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice"]
    found = client.compute(lines.groupby(keys)["l_quantity"].sum()).result().reset_index()
    return digest(found.sort_values(["o_totalprice", "o_orderdate"], ascending=[False, True]).head(100))


def reference():
    return digest(ask_duckdb(prepare(), SQL))
