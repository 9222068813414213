"""The logs of make bench-recommend, each cut into what is learned from and what is tested on."""

from typing import NamedTuple


class Log(NamedTuple):
    # SQL that makes train, given and test. They have u and i, and perhaps a time t, a kind and
    # the items' columns. {0} is the folder of the data.
    tables: str
    columns: str
    metrics: tuple[str, str]
    repeat: bool = False
    goal: str | None = None
    has_clock: bool = False
    tuned: tuple[str, ...] = ()  # Models with options that were chosen on held-out training events
    published: tuple[tuple[str, float, float], ...] = ()

    @property
    def options(self) -> list[str]:
        repeat = ["model.repeat = true"] if self.repeat else []
        return repeat + ([f"model.goal = '{self.goal}'"] if self.goal else [])


def columns(item: str = "i", time: bool = True) -> str:
    sides = f"COLUMN u FOR user COLUMN {item} FOR item"
    return f"{sides} COLUMN t FOR time" if time else sides


def retail(day: str, repeat: bool) -> Log:
    """The week from `day` on, for the customers who were seen before it."""
    new = "" if repeat else "ANTI JOIN train USING (u, i)"
    return Log(
        f"""CREATE TABLE e AS SELECT user_id u, item_id i, min(time) t, any_value(items.description) title
        FROM '{{0}}/retail/events.parquet' LEFT JOIN '{{0}}/retail/items.parquet' items USING (item_id)
        WHERE user_id IS NOT NULL AND NOT cancelled GROUP BY u, i, basket_id;
        CREATE TABLE train AS FROM e WHERE t < '{day}'; CREATE TABLE given AS FROM train;
        CREATE TABLE test AS SELECT DISTINCT u, i FROM e SEMI JOIN train USING (u) {new}
        WHERE t >= '{day}' AND t < DATE '{day}' + 7""",
        columns("i, title"),
        ("recall@10", "ndcg@10"),
        repeat,
        has_clock=True,
    )


def beauty(item: str) -> Log:
    return Log(
        """CREATE TABLE e AS SELECT user_id u, item_id i, position t, attributes, title, from_end
        FROM '{0}/beauty/events.parquet' JOIN '{0}/beauty/items.parquet' USING (item_id)
        LEFT JOIN '{0}/beauty/titles.parquet' USING (item_id);
        CREATE TABLE train AS FROM e WHERE from_end > 2; CREATE TABLE given AS FROM e WHERE from_end > 1;
        CREATE TABLE test AS FROM e WHERE from_end = 1""",
        columns(item),
        ("hr@10", "ndcg@10"),
        published=(("BSARec, ids alone", 0.101, 0.061), ("WEARec, ids alone", 0.104, 0.061)),
    )


LOGS = {
    "retail-june": retail("2011-06-06", repeat=True),
    "retail-november": retail("2011-11-07", repeat=True),
    "retail-june-new": retail("2011-06-06", repeat=False),
    "retail-november-new": retail("2011-11-07", repeat=False),
    "tafeng": Log(
        """CREATE TABLE e AS SELECT user_id u, item_id i, basket_number t, from_end
        FROM '{0}/tafeng/events.parquet';
        CREATE TABLE train AS FROM e WHERE from_end > 1; CREATE TABLE given AS FROM train;
        CREATE TABLE test AS FROM e WHERE from_end = 1""",
        columns(),
        ("recall@10", "ndcg@10"),
        repeat=True,
    ),
    "taobao": Log(
        """CREATE TABLE train AS SELECT user_id u, item_id i, event kind FROM '{0}/taobao/events.parquet';
        CREATE TABLE given AS FROM train;
        CREATE TABLE test AS SELECT user_id u, item_id i FROM '{0}/taobao/test.parquet'""",
        f"{columns(time=False)} COLUMN kind FOR kind",
        ("hr@10", "ndcg@10"),
        goal="buy",
        published=(("CascadingRank", 0.332, 0.163),),
    ),
    "diginetica": Log(
        """CREATE TABLE train AS SELECT session_id u, item_id i, position t
        FROM '{0}/diginetica/train.parquet';
        CREATE TABLE given AS SELECT session_id u, item_id i, position t
        FROM '{0}/diginetica/test_given.parquet';
        CREATE TABLE test AS SELECT session_id u, item_id i FROM '{0}/diginetica/test.parquet'""",
        columns(),
        ("hr@20", "mrr@20"),
        repeat=True,
        published=(("GCE-GNN", 0.542, 0.190), ("Mssen", 0.552, 0.196)),
    ),
    "beauty": beauty("i"),
    "beauty-attributes": beauty("i, attributes"),
    "beauty-titles": beauty("i, attributes, title"),
    "gowalla": Log(
        """CREATE TABLE train AS SELECT user_id u, item_id i FROM '{0}/gowalla/train.parquet';
        CREATE TABLE given AS FROM train;
        CREATE TABLE test AS SELECT user_id u, item_id i FROM '{0}/gowalla/test.parquet'""",
        columns(time=False),
        ("recall@20", "ndcg@20"),
        tuned=(
            "ItemKNN WITH model.neighbors = 1000, model.asymmetry = 0.3, model.user_discount = 0.5",
            "EASE WITH model.l2 = 160, model.user_discount = 0.5",
        ),
        published=(("EASE", 0.1765, 0.1467), ("ChebyCF", 0.1941, 0.1616)),
    ),
    "movielens": Log(
        """CREATE TABLE e AS SELECT userId u, movieId i, timestamp t, genres,
        percent_rank() OVER (PARTITION BY userId ORDER BY timestamp, movieId) > 0.8 AS held
        FROM '{0}/movielens/ratings.csv' JOIN '{0}/movielens/movies.csv' USING (movieId) WHERE rating >= 4;
        CREATE TABLE train AS FROM e WHERE NOT held; CREATE TABLE given AS FROM train;
        CREATE TABLE test AS FROM e WHERE held""",
        columns("i, genres"),
        ("recall@10", "ndcg@10"),
    ),
    # 500,000 users with 20 events each. Each walks within two of 1,000 topics, whose items are Zipfian.
    "generated": Log(
        """CREATE TABLE e AS SELECT u, t, (hash(u * 2 + hash(u * 31 + t // 4) % 2) % 1000 * 200
        + if(hash(u * 37 + t) % 4 = 0, hash(u * 41 + t) % 200, (hash(u) % 8 + t
        + floor(200 ** (hash(u * 43 + t) % 9999 / 9999))::INT) % 200))::INT AS i
        FROM range(500000) a(u), range(21) b(t);
        CREATE TABLE train AS FROM e WHERE t < 20; CREATE TABLE test AS FROM e WHERE t = 20 AND u < 5000;
        CREATE TABLE given AS FROM train WHERE u < 5000""",
        columns(),
        ("hr@10", "ndcg@10"),
    ),
}
