"""TPC-H query 21: the suppliers who alone kept a shared order waiting. The largest table meets itself twice."""

import dask.dataframe as dd
from job_inputs import ask_duckdb, digest, tpch

SHAPE = {"memory": "750MB", "threads": 4, "count": 2}
HELD_OUT = True
SCALE = 1
EXPECTED = (100, 2741644164)
SQL = """
with late as (from lineitem where l_receiptdate > l_commitdate)
select s_name, count(*) as waits
from late own
join orders on o_orderkey = own.l_orderkey and o_orderstatus = 'F'
join supplier on s_suppkey = own.l_suppkey
join nation on n_nationkey = s_nationkey and n_name = 'SAUDI ARABIA'
semi join lineitem other on other.l_orderkey = own.l_orderkey and other.l_suppkey != own.l_suppkey
anti join late also on also.l_orderkey = own.l_orderkey and also.l_suppkey != own.l_suppkey
group by all order by waits desc, s_name limit 100
"""


def prepare():
    return tpch(SCALE)


def suppliers_of_each_order(lines, name):
    pairs = lines[["l_orderkey", "l_suppkey"]].drop_duplicates()
    return pairs.groupby("l_orderkey").size().to_frame(name).reset_index()


def job(client):
    names = ("lineitem", "orders", "supplier", "nation")
    lineitem, orders, supplier, nation = (dd.read_parquet(prepare() / name) for name in names)
    late = lineitem[lineitem["l_receiptdate"] > lineitem["l_commitdate"]]
    lines = (
        late.merge(suppliers_of_each_order(lineitem, "suppliers"), on="l_orderkey")
        .merge(suppliers_of_each_order(late, "late_suppliers"), on="l_orderkey")
        .merge(orders[orders["o_orderstatus"] == "F"], left_on="l_orderkey", right_on="o_orderkey")
        .merge(supplier, left_on="l_suppkey", right_on="s_suppkey")
        .merge(nation[nation["n_name"] == "SAUDI ARABIA"], left_on="s_nationkey", right_on="n_nationkey")
    )
    alone = lines[(lines["suppliers"] > 1) & (lines["late_suppliers"] == 1)]
    waits = client.compute(alone.groupby("s_name").size()).result().reset_index(name="waits")
    return digest(waits.sort_values(["waits", "s_name"], ascending=[False, True]).head(100))


def reference():
    return digest(ask_duckdb(prepare(), SQL))
