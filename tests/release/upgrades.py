"""The changelog's upgrade steps, after which a corrected fault gives its old answer again.

A TwoTower that keeps events now leaves out a user's own items with FROM too, and in TO EVALUATE.
"""

from pathlib import Path

_REPEAT = "WITH recommend.repeat = true"


def statement(question):
    if question.endswith("TO EVALUATE towers"):
        metrics = "validation.metrics = 'recall@10,ndcg@10'"
        return f"{question} FROM (SELECT item FROM clicks WHERE clicked) {_REPEAT}, {metrics}"
    if question.endswith("USING towers") and "TO RECOMMEND 3 FROM" in question:
        return question.replace("USING towers", f"{_REPEAT} USING towers")
    return question


def edit_programs():
    program = Path("programs/recommend/1/program.py")
    text = program.read_text().replace("options={}", 'options={"recommend.repeat": True}')
    program.write_text(text)
