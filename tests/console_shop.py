"""A shop with three versions, two rankers, two weeks in its live store and three experiments."""

import random
from contextlib import closing

from sqlrec_runtime.experiments.assignment import arm_of
from sqlrec_runtime.live.list_log import ShownList
from sqlrec_runtime.live.schema import EventRow
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.moments import DAY, SECOND, wall_clock
from sqlrec_runtime.store.experiments import Experiment
from sqlrec_runtime.store.store import open_store

HOSTILE = "<img src=x onerror=alert(1)>'\""
PICTURE = "data:image/svg+xml,%3Csvg xmlns=%22http://www.w3.org/2000/svg%22/%3E"
TITLES = [
    "Upgrade (2018)",
    "Matrix Reloaded, The (2003)",
    "Up (2009)",
    "Matrix, The (1999)",
    HOSTILE,
]
_QUOTED_TITLES = ", ".join("'{}'".format(title.replace("'", "''")) for title in TITLES)
TABLES = f"""CREATE TABLE products AS SELECT n::INT AS item, 'Brand ' || n % 3 AS brand_name,
    coalesce([{_QUOTED_TITLES}][n + 1], 'Thing ' || n) AS title, 'g' || n % 4 AS genre,
    (149.95 + n)::FLOAT AS price, n != 8 AS in_stock,
    CASE n WHEN 1 THEN 'javascript:alert(1)' WHEN 2 THEN '/metrics' ELSE '{PICTURE}' END AS picture
FROM range(120) t(n);
CREATE TABLE shoppers AS SELECT n::INT AS shopper, 150.5 + n % 120 AS budget FROM range(600) t(n);
CREATE TABLE events AS SELECT shopper::INT AS shopper,
    (shopper % 4 + 4 * ((hash(shopper) % 30 + step) % 30))::INT AS item,
    if(step % 3 = 0, 'view', 'purchase') AS kind,
    TIMESTAMP '2026-01-01' + to_days(5 * step) + to_minutes(shopper) AS happened
FROM range(600) a(shopper), range(8) b(step);
INSERT INTO events SELECT shopper, item, 'view', happened - INTERVAL 1 HOUR FROM events
WHERE happened = TIMESTAMP '2026-01-06' + to_minutes(shopper);
CREATE TABLE offers AS SELECT n % 7 * 20.25 + 150 AS budget, n % 11 * 10.5 + 150 AS price,
    n % 5 AS visits, n % 2 = 0 AS is_member, DATE '2026-01-01' + (n % 9)::INT AS day,
    TIMESTAMP '2026-01-01 10:30:15' + to_hours(n % 30) AS seen, ['a', 't' || n % 3] AS tags,
    ['red', 'red', 'blue'][1 + n % 3] AS colour, (price < budget) != (n % 13 = 0) AS bought
FROM range(900) t(n)"""
HOME = """FROM events JOIN products USING (item) TO TRAIN {} WITH model.goal = 'purchase'{}
COLUMN shopper FOR user COLUMN item, genre FOR item COLUMN happened FOR time COLUMN kind FOR kind
INTO home"""
RANKER = """SELECT {}, bought FROM offers TO TRAIN xgboost.gbtree
WITH objective = 'binary:logistic', train.num_boost_round = 5, {} LABEL bought INTO ranker"""
TRAININGS = [
    HOME.format("Popular", ""),
    HOME.format("ItemKNN", ""),
    HOME.format("Recommender", ", model.members = [ItemKNN], train.seconds = 20"),
    RANKER.format("* EXCLUDE bought", "validation.split = 0.2, tune.trials = 2"),
    RANKER.format("budget, price", "validation.split = 0"),
    "ALTER MODEL home@2 SET ALIAS prod; ALTER MODEL home@1 SET ALIAS old",
]
KINDS = {"purchase": "goal", "view": "evidence", "refund": "undo"}


def experiments_until(now):
    spring = Experiment(
        name="spring",
        control="home@prod",
        first_version=2,
        treatment="home@3",
        ranker=None,
        options={"diversity": 0.3},
        method="split",
        share=0.5,
        kinds=KINDS,
        started=now - 4 * DAY,
    )
    merged = {"name": "merged", "method": "interleave", "share": None, "options": {}}
    merged |= {"started": now - 12 * DAY, "stopped": now - 8 * DAY}
    unused = {"name": "unused", "control": "home@old", "first_version": 1}
    return [spring.model_copy(update=merged), spring.model_copy(update=unused), spring]


def fill(address, experiments, now, lists=4000):
    """The treatment's items are taken more often, and given back more often too."""
    chance = random.Random(1)
    list_rows = []
    event_rows = []
    for number in range(lists):
        time = now - 15 * DAY + 15 * DAY * number // lists
        user = chance.randrange(1000, 1900)
        items = chance.sample(range(90 if number > lists // 2 else 130), 4)
        shown = ShownList(f"r{number}", time, user, user > 1700, "home", 2, items, [1.0] * 4)
        shown = _in_its_experiment(shown, experiments, chance)
        if number % 10 == 0:
            shown = ShownList(f"r{number}", time, None, None, "other", 1, items, [1.0] * 4)
        list_rows.append(shown.row())
        for item, arm in zip(items, shown.item_arms or [shown.arm] * 4, strict=True):
            if chance.random() < (0.45 if arm == "treatment" else 0.1):
                kind = chance.choice([None, "purchase", "view", "refund", HOSTILE])
                request_id = shown.request_id if chance.random() < 0.8 else None
                times = [time + SECOND] * 2
                row = (str(user), str(item), kind, *times, chance.random(), None, request_id, 1, 1)
                event_rows.append(EventRow(*row))
    store = LiveStore(str(address))
    with closing(store.database):
        store.add_lists(list_rows)
        store.add_events(event_rows)


def _in_its_experiment(shown, experiments, chance):
    for each in experiments:
        if each.control != "home@prod" or not each.started <= shown.time < (each.stopped or 2**62):
            continue
        if each.method == "interleave":
            sides = chance.sample(["control", "treatment"] * 2, 4)
            return shown._replace(experiment=each.name, arm="interleaved", item_arms=sides)
        arm = arm_of(each.name, str(shown.user), each.share)
        return shown._replace(experiment=each.name, arm=arm, version=2 + (arm == "treatment"))
    return shown


def open_shop(db):
    db.sql(";".join([TABLES, *TRAININGS]))
    now = wall_clock() - 10 * SECOND
    experiments = experiments_until(now)
    for experiment in experiments:
        open_store(str(db.models)).experiments().start(experiment)
    fill(db.settings.live_store, experiments, now)
    for table in ("products", "shoppers"):
        db.sql(f"COPY {table} TO '{db.settings.home / table}.parquet'")


def flags_of(db):
    home = db.settings.home
    return [
        *("--items", f"FROM '{home}/products.parquet'"),
        *("--users", f"FROM '{home}/shoppers.parquet'"),
        *("--live", "--no-trends", "--live-store", db.settings.live_store),
        *("--image-column", "picture"),
    ]
