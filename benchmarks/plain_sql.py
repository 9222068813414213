"""The lists that one SQL query gives, and list metrics that do not depend on sqlrec's own."""

import duckdb

from logs import Log

_OF_A_USER = {
    "hr": "(count(rank) > 0)::INT",
    "recall": "count(rank) / count(*)",
    "mrr": "coalesce(1 / min(rank), 0)",
    "ndcg": """coalesce(sum(1 / log2(rank + 1)), 0)
        / list_sum([1 / log2(place + 2) FOR place IN range(least(count(*), {k}))])""",
}


def list_length(log: Log) -> int:
    return int(log.metrics[0].partition("@")[2])


def measure(database: duckdb.DuckDBPyConnection, lists: str, wanted: str, log: Log) -> list[float]:
    """`lists` is a query of u, i and rank, and `wanted` one of u and i."""
    first, second = (_OF_A_USER[name.partition("@")[0]] for name in log.metrics)
    by_user = f"""SELECT {first} AS a, {second} AS b FROM (SELECT DISTINCT u, i FROM ({wanted}))
        LEFT JOIN ({lists}) USING (u, i) GROUP BY u""".replace("{k}", str(list_length(log)))
    return list(database.sql(f"SELECT avg(a), avg(b) FROM ({by_user})").fetchall()[0])


def rules(log: Log) -> dict[str, str]:
    """Each rule's query."""
    is_goal = f"kind = '{log.goal}'" if log.goal else "true"
    is_recent = "t > (SELECT max(t) FROM train) - INTERVAL 14 DAY" if log.has_clock else "true"
    own = f"SELECT u, i FROM given WHERE {is_goal}"
    sellers = (
        f"SELECT i, count(*) FILTER ({is_goal} AND {is_recent}) AS sales FROM train GROUP BY i"
    )
    # No user has so many of the first 500 that their list would be short.
    offered = (
        f"SELECT u, i FROM (SELECT DISTINCT u FROM test), ({sellers} ORDER BY 2 DESC, i LIMIT 500)"
    )

    def first_of(pairs: str) -> str:
        """`pairs` has u, i and the user's count n of the item."""
        return f"""SELECT u, i, row_number() OVER (PARTITION BY u ORDER BY n DESC, sales DESC, i) AS rank
        FROM (SELECT u, i, sum(n) AS n FROM ({pairs}) SEMI JOIN test USING (u) GROUP BY ALL)
        JOIN ({sellers}) USING (i) {"" if log.repeat else f"ANTI JOIN ({own}) USING (u, i)"}
        QUALIFY rank <= {list_length(log)}"""

    best_sellers = f"SELECT u, i, 0 AS n FROM ({offered})"
    queries = {"best sellers": first_of(best_sellers)}
    if log.repeat or log.goal:
        name = "bought before" if log.repeat else "viewed or carted before"
        queries[name] = first_of(f"{best_sellers} UNION ALL SELECT u, i, 1 FROM given")
    return queries
