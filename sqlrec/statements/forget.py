"""The steps of ALTER MODEL … FORGET, which erases users from all that sqlrec has stored.

The users are erased from every version of the model, then from the live store (the server's
database of events and served lists), and last from the files that jobs have left.
"""

import numpy as np
import pyarrow as pa

from sqlrec.compiler.options import at, model_ref
from sqlrec.language import syntax
from sqlrec.language.source import Source
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.job_leftovers import JobLeftovers
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.forgetting.model import Forgetting
from sqlrec_runtime.live.erasing import forget_live
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Notice, Started

_RESULT_TYPES = {"versions": "int64", "users": "int64", "events": "int64"}


def forget(context: Context, source: Source, model: syntax.Name, query: syntax.Query) -> Result:
    """Erases the users that `query` returns. The result counts the versions, users and events."""
    ref = model_ref(source, model)
    with at(source, model):
        store = context.store(ref)
        store.resolve(ref)
    columns = context.columns_of(source, query)
    with at(source, query):
        forgetting = Forgetting(store, ref.name, columns)
    # If the query reads a file, this makes its ids be read with the types that the model has.
    context.opened.extend(forgetting.versions[-1:])
    if context.area is not None:
        context.area()  # Taking a part of --stage clears the rows that killed statements left there.
    with scratch_folder(context.jobs) as folder:
        stage = context.stage(query.text, folder / "users.parquet")
        with at(source, query):
            users = forgetting.distinct_users(Dataset(stage.path).table(forgetting.columns))
    if not len(users):
        context.emit(Notice("The query returned no ids, so nothing has changed."))
        return _result(versions=0, users=0, events=0)

    context.emit(Started("Rewriting the versions"))
    mentions = forgetting.mentions_of(users)
    with at(source, model):
        erasure = forgetting.erase(users, mentions)
    for text in erasure.warnings:
        context.warn(text)
    is_live, live_events = _forget_live(context, forgetting.live_ids_of(users), len(users))
    # This is last, since it may mask the script of the job that runs this very statement.
    JobLeftovers(context.jobs, store, ref.name, mentions, context.emit).erase()
    found_users = int(np.count_nonzero(erasure.is_found | is_live))
    context.emit(
        Notice(
            f"Found {found_users:,} of {count_of(len(users), 'user')}. Rewrote "
            f"{count_of(len(erasure.versions), 'version')} of {ref.name}, and removed up to "
            f"{count_of(erasure.events, 'event')} from each and {live_events:,} from the live store."
        )
    )
    if erasure.damage:
        raise Error(
            f"{' '.join(erasure.damage)} A damaged version may still hold these users. Restore it "
            "or drop it, and run this statement again."
        )
    return _result(len(erasure.versions), found_users, erasure.events + live_events)


def _forget_live(context: Context, ids: list[pa.Table], count: int) -> tuple[np.ndarray, int]:
    """Erases the users from the live store.

    `ids` has a table for each set of id columns, with a row for each of the `count` users.

    Returns whether the store had each user, and the number of events that were removed.
    """
    is_found = np.zeros(count, bool)
    events = 0
    if not ids:
        context.warn(
            "The live store was left as it is, since no column of the query is a user's id. Run "
            "FORGET for a model of events too."
        )
    for users in ids:
        try:
            erasure = forget_live(context.live_store, users)
        except Error as error:
            raise Error(
                f"The versions have forgotten these users, but the live store has not. {error} "
                "Then run this statement again."
            ) from None
        if not erasure.has_store:
            context.emit(
                Notice(f"There is no live store at {erasure.title}. --live-store names another.")
            )
        is_found |= erasure.is_found
        events += erasure.events
    return is_found, events


def _result(versions: int, users: int, events: int) -> Result:
    return Result.of([{"versions": versions, "users": users, "events": events}], _RESULT_TYPES)
