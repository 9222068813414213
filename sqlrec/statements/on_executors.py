"""Lets TO PREDICT and TO RECOMMEND score on the machines of a database such as Spark.

Those machines, the executors, cannot read this machine's files. They reach models and staged
queries only in a remote store, or in the shared folder or bucket that --stage names.
"""

from sqlrec.database.distributed import Distributed
from sqlrec.statements.context import Context, ModelToRun
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.store import mirror


def can_distribute(context: Context, models: list[ModelToRun], stages_queries: bool) -> bool:
    """Whether the executors can score with these models.

    `stages_queries` says that the statement has further queries, whose rows they must read too.
    """
    assert isinstance(context.database, Distributed)
    stored_models = [model.stored for model in models if model.stored]
    for stored in stored_models:
        if stored.runs_own_code:
            context.emit(Notice(f"{stored} needs code of your own, so it scores on this machine."))
            return False
    needs_stage = stages_queries or not all(stored.is_remote for stored in stored_models)
    return not needs_stage or context.area is not None or context.database.is_on_this_machine


def store_for_executors(context: Context, model: ModelToRun) -> str:
    """Returns a store from which executors can load the model: its own, or a copy under --stage."""
    database = context.database
    stored = model.stored
    assert isinstance(database, Distributed) and stored is not None
    if stored.is_remote or database.is_on_this_machine or context.area is None:
        return model.store
    context.emit(Started("Copying the model to the stage"))
    place = context.area().new_place("model", is_private=False)
    mirror.copy_into(place, stored)
    return place
