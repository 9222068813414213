"""Experiments on a real server."""

import threading
import time
from collections import Counter

import pytest

import shoppers
from http_server import serving
from live_stores import items_of
from sqlrec_runtime.experiments.assignment import arm_of
from sqlrec_runtime.live.store import LiveStore
from support import wait_until

START = "START EXPERIMENT spring ON home@prod USING"
TREATED = next(user for user in range(99) if arm_of("spring", str(user), 0.5) == "treatment")


def live_server(shop, *arguments):
    live = ["--live", "--live-store", shop.settings.live_store, "--poll-seconds", "0.05"]
    return serving(shop, *live, *arguments)


def wait_for(server, text, workers=1):
    wait_until(lambda: server.log.count(text) >= workers, 60)


def logged(shop, reply):
    """The log's rows of this list, which is written after all earlier ones of its worker."""

    def rows():
        return [r for r in shop.rows("SHOW LIVE LISTS") if r["request_id"] == reply["request_id"]]

    return wait_until(rows, 20)


@pytest.mark.long
def test_shoppers_with_known_tastes(shop):
    shop.sql("""ALTER MODEL home@2 SET ALIAS same; ALTER MODEL home@1 SET ALIAS mixed;
        ALTER MODEL home@1 SET ALIAS blind""")
    plans = {
        "better": ("home", "home@prod", "experiment.share = 0.4", True),
        "equal": ("home@same", "home@same", "experiment.share = 0.5", True),
        "merged": ("home@mixed", "home@mixed", "experiment.method = interleave", True),
        "random": ("home@blind", "home@blind", "experiment.method = interleave", False),
    }
    results = {}
    with live_server(shop, "home@prod", "--workers", "2") as server:
        for name, (_, control, option, _) in plans.items():
            shop.sql(f"START EXPERIMENT {name} ON {control} USING home@2 WITH {option}")
        wait_for(server, "The experiment random runs", workers=2)
        for number, (asked, _, _, has_taste) in enumerate(plans.values()):
            for first in range(500 * number, 500 * (number + 1), 50):
                with server.client() as http:  # A new connection may reach the other worker.
                    shoppers.shop(http, asked, range(first, first + 50), has_taste)
    for name in plans:
        results[name] = shop.rows(f"SHOW EXPERIMENT {name}")[:2]
    assert {name: (rows[1]["metric"], rows[1]["verdict"]) for name, rows in results.items()} == {
        "better": ("click", "higher"),
        "equal": ("click", "undecided"),
        "merged": ("wins", "higher"),
        "random": ("wins", "undecided"),
    }
    assert abs(results["random"][1]["difference"]) < 0.08 < 0.2 < results["random"][1]["mean"]

    shop.sql("SHOW LIVE LISTS INTO lists; SHOW LIVE EVENTS INTO events")
    of_the_split = shop.rows("""SELECT arm, count(*) AS units, avg(clicks) AS mean FROM (
        SELECT DISTINCT "user", arm, (SELECT count(*) FROM events e WHERE e.user = l.user) AS clicks
        FROM lists l WHERE experiment = 'better') GROUP BY arm ORDER BY arm""")
    assert of_the_split == [
        pytest.approx({name: row[name] for name in ("arm", "units", "mean")})
        for row in results["better"]
    ]
    wins = shop.value("""SELECT count(*) / 500 FROM (
        SELECT 1 FROM events e JOIN lists l USING (request_id, item) WHERE experiment = 'merged'
        GROUP BY e.user HAVING sum(if(arm = 'treatment', 1, -1)) > 0)""")
    assert results["merged"][1]["mean"] == wins


def test_no_user_changes_arms_through_a_start_a_moved_alias_a_restart_and_a_stop(shop):
    shop.sql("ALTER MODEL home@1 SET ALIAS spare")
    replies = []

    def asking(server, *steps):
        """Each step happens while users ask, and waits until both workers have taken it up."""
        is_done = threading.Event()

        def ask():
            while not is_done.is_set():
                with server.client() as http:
                    for user in range(20):
                        body = {"user": str(user) if len(replies) % 3 else user}
                        replies.append((user, http.post("/v1/models/home:recommend", json=body)))

        clients = [threading.Thread(target=ask) for _ in range(2)]
        for client in clients:
            client.start()
        try:
            for statement, sign in steps:
                time.sleep(0.3)
                shop.sql(statement)
                wait_for(server, sign, workers=2)
            time.sleep(0.3)
        finally:
            is_done.set()
            for client in clients:
                client.join()

    with live_server(shop, "home@prod", "--workers", "2", "--max-models", "1") as server:
        move = ("ALTER MODEL home@2 SET ALIAS prod", "home@prod is now home@2")
        asking(server, (f"{START} other", "spring runs"), move)
    restarted_at = len(replies)
    with live_server(shop, "home@prod", "--workers", "2", "--max-models", "1") as server:
        asking(server)
        assert {reply.json()["experiment"] for _, reply in replies[restarted_at:]} == {"spring"}
        for path, body in (
            ("home@spare:recommend", {"user": TREATED}),
            ("home@2:recommend", {"user": TREATED}),
            ("home:recommend", {"history": [1]}),
            ("home:similar", {"item": 1}),
        ):
            reply = server.ask(path, **body)
            assert (reply["experiment"], reply["arm"], reply["model"]) == (None, None, "home")
        assert server.ask("home@prod:recommend", user=TREATED)["model"] == "other"
        assert server.post("other:recommend", user=1).status_code == 404
        asking(server, ("STOP EXPERIMENT spring", "spring has stopped"))
        assert server.ask("home:recommend", user=TREATED)["arm"] is None
        assert server.metric("sqlrec_treatment_failures_total") == 0

    assert {reply.status_code for _, reply in replies} == {200}
    seen = Counter()
    for user, reply in ((user, reply.json()) for user, reply in replies):
        assert reply["arm"] in (None, arm_of("spring", str(user), 0.5))
        seen[reply["arm"], reply["model"], reply["version"]] += 1
    assert set(seen) == {
        ("treatment", "other", 1),
        *((arm, "home", version) for arm in (None, "control") for version in (1, 2)),
    }
    assert sum(row["units"] for row in shop.rows("SHOW EXPERIMENT spring")) == 20
    assert "The control was version 1 at first, and later 2" in shop.events.notices


def test_a_treatment_has_its_ranker_and_options_under_the_servers_rule(shop):
    shop.sql(f"""{START} home@prod THEN ranker WITH recommend.where = 'i > 99 -- the new ones',
        recommend.skip_shown = '1 hour'""")
    with live_server(shop, "--where", "i % 2 = 0") as server:
        body = {"user": TREATED, "k": 5, "exclude": [108]}
        reply = server.ask("home@prod:recommend", **body)
        assert (reply["version"], reply["then"]) == (1, {"model": "ranker", "version": 1})
        options = {"where": "i > 99 AND i % 2 = 0"}
        expected = shop.load("home@1").recommend(then="ranker", options=options, **body)
        assert items_of(reply) == items_of(expected)
        assert not set(items_of(server.ask("home@prod:recommend", **body))) & set(items_of(reply))
        assert server.ask("home:recommend", **body)["arm"] is None  # It means the newest version.
        shop.sql("ALTER MODEL home@2 SET ALIAS prod")
        wait_for(server, "home@prod is now home@2")
        assert server.ask("home@prod:recommend", **body)["version"] == 2
        assert len(LiveStore(shop.settings.live_store).holds()) == 1


def test_a_failed_treatment_gives_the_controls_list_and_says_so(shop):
    shop.sql(f"""{START} home@2 WITH recommend.where = 'genre != disliked';
        ALTER MODEL home@1 SET ALIAS mixed;
        START EXPERIMENT merged ON home@mixed USING other WITH experiment.method = interleave""")
    for file in (shop.models / "other/files").rglob("*.arrow"):
        file.write_bytes(b"damaged")
    with live_server(shop, "home@prod") as server:
        usual = items_of(server.ask("home@1:recommend", user=TREATED))
        assert (
            server.ask("home:recommend", user=TREATED, context={"disliked": "g1"})["version"] == 2
        )
        assert server.post("home:recommend", user=[TREATED, 1]).status_code == 422
        mistaken = {"skip_shown": "a while"}
        assert server.post("home:recommend", user=TREATED, options=mistaken).status_code == 422
        for path, arm in (("home", "treatment"), ("home@mixed", "interleaved")):
            reply = server.ask(f"{path}:recommend", user=TREATED)
            assert (reply["arm"], reply["version"], items_of(reply)) == (arm, 1, usual)
        reply = server.ask(
            "home@mixed:recommend", user=1, k=3, options={"max_per": ["genre", 1], "explore": 0.5}
        )
        assert [row["arm"] for row in logged(shop, reply)] == [None] * 3
        assert server.metric("sqlrec_treatment_failures_total") == 3
        assert "spring has failed, so its users get the control's list. A rule reads" in server.log
        assert "The treatment of merged has failed" in server.log

        (shop.models / ".experiments/00000002.json").write_text("{")
        wait_for(server, "The experiments stay as they were")
        assert server.ask("home:recommend", user=TREATED)["arm"] == "treatment"
    (shop.models / ".experiments/00000002.json").unlink()
    assert [row["units"] for row in shop.rows("SHOW EXPERIMENT spring")] == [0, 1]
    assert "The treatment failed for 2 of its 3 lists" in shop.events.notices


def test_a_treatment_with_other_columns_and_types_answers_as_the_control_does(shop):
    shop.sql(f"""SELECT n % 50 AS u, (n * n % 97)::TEXT AS i FROM range(900) t(n)
        TO TRAIN Popular COLUMN u FOR user COLUMN i FOR item INTO bare; {START} bare""")
    assert "home@1 keeps its items' genre, and bare@1 does not" in shop.events.notices
    with live_server(shop, "home@prod") as server:
        reply = server.ask("home:recommend", user=TREATED, columns=True)
        assert reply["model"] == "bare"
        for entry in reply["items"]:
            assert entry["columns"] == {"genre": f"g{entry['item'] % 10}"}
    with live_server(shop, "home@prod", "--where", "genre = 'g1'") as server:
        assert (
            server.post("home:recommend", user=TREATED, context={"genre": "g1"}).status_code == 422
        )
        assert {item % 10 for item in items_of(server.ask("home:recommend", user=TREATED))} == {1}
    shop.sql("SHOW EXPERIMENT spring")
    assert "The treatment failed for 1 of its 2 lists" in shop.events.notices


def test_both_sides_of_a_merged_list_follow_live_events_and_their_own_skip_shown(shop):
    shop.sql(f"""{START} home@prod WITH experiment.method = interleave, recommend.skip_shown = '1 hour';
        ALTER MODEL home@1 SET ALIAS plain;
        START EXPERIMENT same ON home@plain USING home@1 WITH experiment.method = interleave""")
    with live_server(shop, "home@prod") as server:
        first = items_of(server.ask("home:recommend", user="ann", k=4))
        again = server.ask("home:recommend", user="ann", k=4)["items"]
        assert {(entry["arm"], entry["item"] in first) for entry in again} == {
            ("control", True),
            ("treatment", False),
        }
        server.send({"user": "bob", "item": first[0]})
        assert first[0] not in items_of(server.ask("home@plain:recommend", user="bob", k=4))


def test_a_merged_list_obeys_every_rule(shop):
    shop.sql(f"{START} other WITH experiment.method = interleave")
    with live_server(shop, "home@prod", "--where", "i % 3 > 0") as server:
        for user in range(30):
            body = {"user": user, "k": 7, "exclude": [1, 2], "options": {"max_per": ["GENRE", 1]}}
            if user % 2:
                body["items"] = list(range(200))
            reply = server.ask("home:recommend", **body)
            items = items_of(reply)
            assert len({item % 10 for item in items}) == len(items) == 7
            assert all(
                item % 3 and item > 2 and item in body.get("items", [item]) for item in items
            )
            assert items_of(server.ask("home:recommend", **body)) == items
        sides = [entry["arm"] for entry in reply["items"]]
        assert sorted(Counter(sides).values()) == [3, 4]
        rows = logged(shop, reply)
        assert [(row["item"], row["arm"]) for row in rows] == list(zip(items, sides, strict=True))
        assert {row["propensity"] for row in rows} == {0.5, 1}
        explored = server.ask("home:recommend", user=1, options={"explore": 0.5})
        assert {row["propensity"] for row in logged(shop, explored)} == {None}
        assert server.ask("home:recommend", user=1, items=[])["items"] == []
