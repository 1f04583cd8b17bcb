"""Tables with the Star Schema Benchmark's full schema, sizes and distributions."""

import functools
import operator
from typing import TypeAlias

import numpy as np
import pandas as pd

REGIONS = {
    "AFRICA": ["ALGERIA", "ETHIOPIA", "KENYA", "MOROCCO", "MOZAMBIQUE"],
    "AMERICA": ["ARGENTINA", "BRAZIL", "CANADA", "PERU", "UNITED STATES"],
    "ASIA": ["CHINA", "INDIA", "INDONESIA", "JAPAN", "VIETNAM"],
    "EUROPE": ["FRANCE", "GERMANY", "ROMANIA", "RUSSIA", "UNITED KINGDOM"],
    "MIDDLE EAST": ["EGYPT", "IRAN", "IRAQ", "JORDAN", "SAUDI ARABIA"],
}
COLOURS = ["amber", "azure", "coral", "ivory", "khaki", "olive", "plum", "teal"]
Rng: TypeAlias = np.random.Generator


def joined(*parts: object) -> pd.Series:
    """Strings and arrays side by side, as one string in each row."""
    texts = [part if isinstance(part, str) else pd.Series(part).astype(str) for part in parts]
    return functools.reduce(operator.add, texts)


def dates() -> pd.DataFrame:
    day = pd.date_range("1992-01-01", "1998-12-31")
    seasons = np.array(["Winter"] * 3 + ["Spring"] + ["Summer"] * 4 + ["Fall"] * 2 + ["Christmas"] * 2)
    columns = {
        "datekey": day.year * 10_000 + day.month * 100 + day.day,
        "date": day.strftime("%B %-d, %Y"),
        "dayofweek": day.day_name(),
        "month": day.month_name(),
        "year": day.year,
        "yearmonthnum": day.year * 100 + day.month,
        "yearmonth": day.strftime("%b%Y"),
        "daynuminweek": day.dayofweek + 1,
        "daynuminmonth": day.day,
        "daynuminyear": day.dayofyear,
        "monthnuminyear": day.month,
        "weeknuminyear": day.dayofyear // 7 + 1,
        "sellingseason": seasons[day.month - 1],
        "lastdayinweekfl": (day.dayofweek == 5).astype(int),
        "lastdayinmonthfl": day.is_month_end.astype(int),
        "holidayfl": (day.day == 20).astype(int),
        "weekdayfl": (day.dayofweek < 5).astype(int),
    }
    return pd.DataFrame(columns).add_prefix("d_")


def companies(rng: Rng, count: int, key: str, title: str) -> pd.DataFrame:
    """Each of the 250 cities has equally many."""
    places = [
        (f"{nation:9.9}{n}", nation, region) for region, own in REGIONS.items() for nation in own for n in range(10)
    ]
    city, nation, region = np.array(places)[rng.permutation(count) % len(places)].T
    keys = np.arange(1, count + 1)
    columns = {
        key: keys,
        "name": joined(f"{title}#", keys),
        "address": joined(rng.integers(1, 999, count), " Street ", keys),
        "city": city,
        "nation": nation,
        "region": region,
        "phone": joined(rng.integers(10, 35, count), "-", rng.integers(10**9, 10**10, count)),
    }
    return pd.DataFrame(columns)


def parts(rng: Rng, count: int) -> pd.DataFrame:
    maker, category, brand = rng.integers(1, [6, 6, 41], (count, 3)).T
    columns = {
        "partkey": np.arange(1, count + 1),
        "name": joined(rng.choice(COLOURS, count), " ", rng.choice(COLOURS, count)),
        "mfgr": joined("MFGR#", maker),
        "category": joined("MFGR#", maker, category),
        "brand1": joined("MFGR#", maker, category, brand),
        "color": rng.choice(COLOURS, count),
        "type": joined(
            rng.choice(["SMALL", "LARGE", "PROMO"], count), " ", rng.choice(["TIN", "BRASS", "STEEL"], count)
        ),
        "size": rng.integers(1, 51, count),
        "container": joined(rng.choice(["SM", "MED", "LG"], count), " ", rng.choice(["BOX", "CAN", "JAR"], count)),
    }
    return pd.DataFrame(columns).add_prefix("p_")


def lines(rng: Rng, orders: int, days: np.ndarray, sizes: dict[str, int]) -> pd.DataFrame:
    lengths = rng.integers(1, 8, orders)
    order = np.repeat(np.arange(orders), lengths)
    count, day = len(order), rng.integers(0, len(days) - 151, orders)[order]
    part, quantity = rng.integers(1, sizes["part"] + 1, count), rng.integers(1, 51, count)
    price, discount = 90_000 + part // 10 % 20_001 + 100 * (part % 1000), rng.integers(0, 11, count)
    priorities = ["1-URGENT", "2-HIGH", "3-MEDIUM", "4-NOT SPECI", "5-LOW"]
    modes = ["AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK"]
    columns = {
        "orderkey": order // 8 * 32 + order % 8 + 1,
        "linenumber": np.arange(count) - (np.cumsum(lengths) - lengths)[order] + 1,
        "custkey": rng.integers(1, sizes["customer"] + 1, orders)[order],
        "partkey": part,
        "suppkey": rng.integers(1, sizes["supplier"] + 1, count),
        "orderdate": days[day],
        "orderpriority": pd.Categorical.from_codes(rng.integers(0, len(priorities), orders)[order], priorities),
        "shippriority": np.zeros(count, int),
        "quantity": quantity,
        "extendedprice": price * quantity,
        "ordtotalprice": np.bincount(order, price * quantity).astype(int)[order],
        "discount": discount,
        "revenue": price * quantity * (100 - discount) // 100,
        "supplycost": price * 6 // 10,
        "tax": rng.integers(0, 9, count),
        "commitdate": days[day + rng.integers(30, 91, count)],
        "shipmode": pd.Categorical.from_codes(rng.integers(0, len(modes), count), modes),
    }
    return pd.DataFrame(columns).add_prefix("lo_")


def generate(scale: float, seed: int) -> dict[str, pd.DataFrame]:
    rng, date = np.random.default_rng(seed), dates()
    full = {"customer": 30_000, "supplier": 2_000, "part": 200_000}
    sizes = {name: max(250, round(rows * scale)) for name, rows in full.items()}
    customer = companies(rng, sizes["customer"], "custkey", "Customer")
    customer["mktsegment"] = rng.choice(
        ["AUTOMOBILE", "BUILDING", "FURNITURE", "HOUSEHOLD", "MACHINERY"], len(customer)
    )
    return {
        "date": date,
        "customer": customer.add_prefix("c_"),
        "supplier": companies(rng, sizes["supplier"], "suppkey", "Supplier").add_prefix("s_"),
        "part": parts(rng, sizes["part"]),
        "lineorder": lines(rng, round(1_500_000 * scale), date.d_datekey.to_numpy(np.int64), sizes),
    }
