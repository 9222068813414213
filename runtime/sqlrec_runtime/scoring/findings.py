"""What scoring met on its way. Those of many processes add up to one report."""

import json
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa

from sqlrec_runtime.features.encoded import Tally


@dataclass
class Findings:
    counts: Counter[str] = field(default_factory=Counter)
    tallies: dict[str, Tally] = field(default_factory=dict)  # Of the "model" and the "ranker"

    def add(self, other: "Findings") -> None:
        self.counts.update(other.counts)
        for name, tally in other.tallies.items():
            self.tally(name).add(tally)

    def tally(self, name: str) -> Tally:
        return self.tallies.setdefault(name, Tally())

    def to_json(self) -> str:
        tallies = {
            name: [
                *(list(each.items()) for each in (tally.nulls, tally.unseen, tally.values)),
                {column: ids.to_pylist() for column, ids in tally.strangers.items()},
            ]
            for name, tally in self.tallies.items()
        }
        return json.dumps([self.counts, tallies])

    @classmethod
    def from_json(cls, text: str) -> "Findings":
        counts, tallies = json.loads(text)
        found = cls(Counter(counts))
        for name, (*counted, strangers) in tallies.items():
            nulls, unseen, values = (Counter(dict(each)) for each in counted)
            ids = {column: pa.array(each, pa.string()) for column, each in strangers.items()}
            found.tallies[name] = Tally(nulls, unseen, values, ids)
        return found
