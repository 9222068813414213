"""Counts of what a scoring run met, such as NULLs and unseen ids, for its closing report.

Each scoring process collects its own findings. They travel as JSON, and are added up.
"""

import json
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa

from sqlrec_runtime.features.encoded import Tally


@dataclass
class Findings:
    counts: Counter[str] = field(default_factory=Counter)  # Named counts that the caller keeps
    tallies: dict[str, Tally] = field(default_factory=dict)  # Under "model" and "ranker"

    def add(self, other: "Findings") -> None:
        self.counts.update(other.counts)
        for name, tally in other.tallies.items():
            self.tally(name).add(tally)

    def tally(self, name: str) -> Tally:
        return self.tallies.setdefault(name, Tally())

    def to_json(self) -> str:
        tallies = {
            name: [
                *(list(counter.items()) for counter in (tally.nulls, tally.unseen, tally.values)),
                {column: ids.to_pylist() for column, ids in tally.strangers.items()},
            ]
            for name, tally in self.tallies.items()
        }
        return json.dumps([self.counts, tallies])

    @classmethod
    def from_json(cls, text: str) -> "Findings":
        counts, tallies = json.loads(text)
        findings = cls(Counter(counts))
        for name, (*counted, strangers) in tallies.items():
            nulls, unseen, values = (Counter(dict(pairs)) for pairs in counted)
            ids = {column: pa.array(texts, pa.string()) for column, texts in strangers.items()}
            findings.tallies[name] = Tally(nulls, unseen, values, ids)
        return findings
