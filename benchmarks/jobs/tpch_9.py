"""TPC-H query 9: the profit on green parts, by nation and year. Six tables are joined."""

import dask.dataframe as dd
from job_inputs import ask_duckdb, digest, tpch

SHAPE = {"memory": "750MB", "threads": 4, "count": 2}
SCALE = 1
EXPECTED = (175, 3631780631)
SQL = """
select n_name, year(o_orderdate), sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity)
from lineitem
join part on p_partkey = l_partkey
join partsupp on ps_partkey = l_partkey and ps_suppkey = l_suppkey
join orders on o_orderkey = l_orderkey
join supplier on s_suppkey = l_suppkey
join nation on n_nationkey = s_nationkey
where contains(p_name, 'green')
group by all order by 1, 2 desc
"""


def prepare():
    return tpch(SCALE)


def job(client):
    names = ("lineitem", "partsupp", "part", "orders", "supplier", "nation")
    lineitem, partsupp, part, orders, supplier, nation = (dd.read_parquet(prepare() / name) for name in names)
    sold = (
        lineitem.merge(partsupp, left_on=["l_partkey", "l_suppkey"], right_on=["ps_partkey", "ps_suppkey"])
        .merge(part[part["p_name"].str.contains("green")], left_on="l_partkey", right_on="p_partkey")
        .merge(orders, left_on="l_orderkey", right_on="o_orderkey")
        .merge(supplier, left_on="l_suppkey", right_on="s_suppkey")
        .merge(nation, left_on="s_nationkey", right_on="n_nationkey")
    )
    sold["year"] = sold["o_orderdate"].dt.year
    sold["profit"] = sold["l_extendedprice"] * (1 - sold["l_discount"]) - sold["ps_supplycost"] * sold["l_quantity"]
    profits = client.compute(sold.groupby(["n_name", "year"])["profit"].sum()).result()
    return digest(profits.reset_index().sort_values(["n_name", "year"], ascending=[True, False]))


def reference():
    return digest(ask_duckdb(prepare(), SQL))
