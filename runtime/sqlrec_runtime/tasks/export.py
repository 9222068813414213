"""The task of EXPORT MODEL, which a generated program calls with its own path as `program`."""

from sqlrec_runtime.errors import Error, with_article
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.scorer import Exports
from sqlrec_runtime.spec.events import Finished, Started
from sqlrec_runtime.tasks.job import Job, open_model, task


@task
def export(
    program: str, *, model: str, store: str, output: str, format: str = "savedmodel"
) -> None:
    """Write the model into the folder `output`, in a form that needs no sqlrec."""
    folder = Job(program).folder / output
    stored, scorer = open_model(store, model)
    if not isinstance(scorer, Exports):
        kind = with_article(stored.metadata.type)
        raise Error(
            f"{stored} is {kind}, which has no form to export. Use sqlrec serve or load_model."
        )
    emit(Started("Exporting"))
    folder.mkdir(exist_ok=True)
    written_format = scorer.export(stored, folder, format)
    emit(Finished({"format": written_format, "output": str(folder)}))
