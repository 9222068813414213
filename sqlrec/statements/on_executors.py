"""Whether a statement can score on its database's own machines, and how they reach its models."""

from sqlrec.database.distributed import Distributed
from sqlrec.statements.context import Context, ModelToRun
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.store import mirror


def can_distribute(context: Context, models: list[ModelToRun], stages_queries: bool) -> bool:
    """Other machines read models and staged queries only from a remote store or from --stage."""
    assert isinstance(context.database, Distributed)
    stored = [each.stored for each in models if each.stored]
    if own := next((each for each in stored if each.runs_own_code), None):
        context.emit(Notice(f"{own} needs code of your own, so it scores on this machine."))
        return False
    needs_stage = stages_queries or not all(each.is_remote for each in stored)
    return not needs_stage or context.area is not None or context.database.is_on_this_machine


def store_within_reach(context: Context, model: ModelToRun) -> str:
    """Its own store, or a copy of that version in the stage."""
    database = context.database
    stored = model.stored
    assert isinstance(database, Distributed) and stored is not None
    if stored.is_remote or database.is_on_this_machine or context.area is None:
        return model.store
    context.emit(Started("Copying the model to the stage"))
    place = context.area().new_place("model", is_private=False)
    mirror.copy_into(place, stored)
    return place
