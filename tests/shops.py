"""Made-up logs of events, in each of which one pattern decides what is bought next.

Each function returns rows that start with a user, an item and a day. `load` makes a table of them.
"""

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-01-05")
TIMED = "COLUMN u FOR user COLUMN i FOR item COLUMN t FOR time"
TITLED = "COLUMN u FOR user COLUMN i, title FOR item COLUMN t FOR time"
KINDS = f"{TIMED} COLUMN kind FOR kind"
WORDS = {
    "English": [
        "{} teapot",
        "{} bicycle helmet",
        "{} garden hose",
        "{} phone case",
        "{} wool socks",
    ],
    "Chinese": ["{}陶瓷茶壶", "{}自行车头盔", "{}花园水管", "{}手机保护壳", "{}羊毛袜子"],
}
STYLES = {
    "English": ["Red", "Large", "Classic", "Deluxe", "Mini", "Blue", "Eco", "Sturdy"],
    "Chinese": ["红色", "大号", "经典", "豪华", "迷你", "蓝色", "环保", "耐用"],
}


def load(db, table, rows, columns=("u", "i", "day")):
    frame = pd.DataFrame(rows, columns=columns)
    frame["t"] = START + pd.to_timedelta(frame["day"], "D")
    path = db.models.parent.parent / f"{table}.parquet"
    frame.to_parquet(path)
    db.sql(f"CREATE OR REPLACE TABLE {table} AS FROM '{path}'")


def replenished(users=300, weeks=17):
    """Each user has 8 staples, and buys each of them at an interval of its own, of 2 to 5 weeks."""
    random = np.random.default_rng(0)
    rows = []
    for user in range(users):
        for place, item in enumerate(random.choice(400, 8, replace=False)):
            gap = 2 + place % 4
            for week in range(random.integers(gap), weeks, gap):
                rows.append((user, int(item), 7 * week + user % 7))
    return rows


def fashions(users=1500, weeks=13):
    """Every week brings 10 items. They sell a little in their first week, and most in their second."""
    random = np.random.default_rng(0)
    return [
        (user, 10 * (week + 2 - age) + int(random.integers(10)), 7 * week + user % 7)
        for week in range(weeks)
        for user in range(users)
        for age in random.choice(3, 1, p=[0.15, 0.7, 0.15])
        if random.random() < 0.4
    ]


def carts(users=600, weeks=9):
    """Of the six items that a user views in a week, one goes into the cart.

    Half of the carts are bought a week later, and the others never.
    """
    random = np.random.default_rng(0)
    rows = []
    for user in range(users):
        items = random.choice(500, (weeks, 6), replace=False).tolist()
        for week, viewed in enumerate(items):
            day = 7 * week + user % 7
            rows += [(user, item, day, "view") for item in viewed]
            rows.append((user, viewed[0], day + 0.01, "cart"))
            if week and random.random() < 0.5:
                rows.append((user, items[week - 1][0], day + 0.02, "buy"))
    return rows


def title_of(item, language):
    style = STYLES[language][item // 5 % 8]
    return f"{WORDS[language][item % 5].format(style)} {1000 + item}"


def departments(language, users=500):
    """A user buys within one of five departments, which only the items' titles name."""
    random = np.random.default_rng(0)
    return [
        (user, item, step, title_of(item, language))
        for user in range(users)
        for step, item in enumerate((user % 5 + 5 * random.choice(80, 5, replace=False)).tolist())
    ]


def tastes(users=600, weeks=8):
    """Every week, a user buys two of the 20 items of their taste. Low items sell more in each."""
    random = np.random.default_rng(0)
    chances = 1 / np.arange(2, 22) / (1 / np.arange(2, 22)).sum()
    return [
        (user, user % 25 + 25 * int(place), 7 * (step // 2) + user % 7)
        for user in range(users)
        for step, place in enumerate(random.choice(20, 2 * weeks, p=chances))
    ]
