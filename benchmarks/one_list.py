"""Times single lists from the model that the argument names, for lists.py. It prints milliseconds."""

import json
import statistics
import sys
import time

import sqlrec

USERS = 150


def main(name: str) -> None:
    model = sqlrec.load_model(name)
    histories = [[each["item"] for each in model.recommend(user, 20)] for user in range(USERS)]
    requests = {
        "a stored user": lambda user: model.recommend(user),
        "a history": lambda user: model.recommend(history=histories[user]),
        "a rule on the items": lambda user: model.recommend(user, options={"where": "shelf < 4"}),
        "a rule on both sides": lambda user: model.recommend(
            user, context={"reach": 3 + user % 3}, options={"where": "shelf < reach"}
        ),
    }
    milliseconds = {}
    for kind, request in requests.items():
        times = []
        for user in range(USERS):
            started = time.perf_counter()
            request(user)
            times.append(time.perf_counter() - started)
        milliseconds[kind] = 1000 * statistics.median(times)
    print(json.dumps(milliseconds))


if __name__ == "__main__":
    main(sys.argv[1])
