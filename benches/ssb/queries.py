"""The Star Schema Benchmark's 13 queries, flight by flight, and some that no star serves."""


def revenue_gain(restriction: str) -> str:
    return f"""select sum(lo_extendedprice * lo_discount) as revenue from lineorder, date
        where lo_orderdate = d_datekey and {restriction}"""


def brand_revenue(part: str, region: str) -> str:
    return f"""select sum(lo_revenue), d_year, p_brand1 from lineorder, date, part, supplier
        where lo_orderdate = d_datekey and lo_partkey = p_partkey and lo_suppkey = s_suppkey
        and {part} and s_region = '{region}' group by d_year, p_brand1 order by d_year, p_brand1"""


def trade(level: str, place: str, time: str = "d_year >= 1992 and d_year <= 1997") -> str:
    """`place` restricts both the customer and the supplier, for whose prefix `@` stands."""
    return f"""select c_{level}, s_{level}, d_year, sum(lo_revenue) as revenue from customer, lineorder, supplier, date
        where lo_custkey = c_custkey and lo_suppkey = s_suppkey and lo_orderdate = d_datekey
        and {place.replace("@", "c_")} and {place.replace("@", "s_")} and {time}
        group by c_{level}, s_{level}, d_year order by d_year asc, revenue desc"""


def profit(keys: str, restriction: str) -> str:
    return f"""select {keys}, sum(lo_revenue - lo_supplycost) as profit from date, customer, supplier, part, lineorder
        where lo_custkey = c_custkey and lo_suppkey = s_suppkey and lo_partkey = p_partkey and lo_orderdate = d_datekey
        and c_region = 'AMERICA' and {restriction} group by {keys} order by {keys}"""


CITIES = "(@city = 'UNITED KI1' or @city = 'UNITED KI5')"
MAKERS = "(p_mfgr = 'MFGR#1' or p_mfgr = 'MFGR#2')"
YEARS = "(d_year = 1997 or d_year = 1998)"

STANDARD = {
    "1.1": revenue_gain("d_year = 1993 and lo_discount between 1 and 3 and lo_quantity < 25"),
    "1.2": revenue_gain("d_yearmonthnum = 199401 and lo_discount between 4 and 6 and lo_quantity between 26 and 35"),
    "1.3": revenue_gain(
        "d_weeknuminyear = 6 and d_year = 1994 and lo_discount between 5 and 7 and lo_quantity between 26 and 35"
    ),
    "2.1": brand_revenue("p_category = 'MFGR#12'", "AMERICA"),
    "2.2": brand_revenue("p_brand1 between 'MFGR#2221' and 'MFGR#2228'", "ASIA"),
    "2.3": brand_revenue("p_brand1 = 'MFGR#2239'", "EUROPE"),
    "3.1": trade("nation", "@region = 'ASIA'"),
    "3.2": trade("city", "@nation = 'UNITED STATES'"),
    "3.3": trade("city", CITIES),
    "3.4": trade("city", CITIES, "d_yearmonth = 'Dec1997'"),
    "4.1": profit("d_year, c_nation", f"s_region = 'AMERICA' and {MAKERS}"),
    "4.2": profit("d_year, s_nation, p_category", f"s_region = 'AMERICA' and {YEARS} and {MAKERS}"),
    "4.3": profit("d_year, s_city, p_brand1", f"s_nation = 'UNITED STATES' and {YEARS} and p_category = 'MFGR#14'"),
}

OTHERS = {
    "report": """select lo_shipmode, lo_orderpriority, count(*), sum(lo_quantity), avg(lo_discount), max(lo_revenue)
        from lineorder where lo_commitdate < 19980901 group by 1, 2 order by 1, 2""",
    "many groups": """select lo_custkey, lo_suppkey, sum(lo_revenue) as revenue from lineorder
        group by 1, 2 order by revenue desc, 1, 2 limit 20""",
    "distinct": "select lo_shipmode, count(distinct lo_partkey) from lineorder group by 1 order by 1",
    "self join": """select count(*), sum(a.lo_tax) from lineorder a join lineorder b on a.lo_orderkey = b.lo_orderkey
        where a.lo_shipmode = 'AIR' and b.lo_quantity > 25 and a.lo_suppkey <> b.lo_suppkey""",
    "sort": """select lo_orderkey, lo_linenumber from lineorder
        order by lo_revenue, lo_orderkey, lo_linenumber limit 10 offset 100000""",
}
