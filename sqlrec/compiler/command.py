"""Checks the command of a TO RUN."""

from sqlrec.language import syntax
from sqlrec_runtime.errors import count_of, redact
from sqlrec_runtime.spec.programs import (
    BUILT_IN,
    ArgumentError,
    Arguments,
    is_built_in,
    read_arguments,
)


def check_command(statement: syntax.Run) -> Arguments | None:
    """Returns the arguments, if the program is a built-in one."""
    source, program = statement.source, statement.command[0]
    for item in statement.command:
        if redact(source.hide_secrets(item.text)) != item.text:
            raise source.error(
                "An argument cannot hold a secret: it would be written to the job's folder, and "
                "other users can see it. Have the program read it from a file.",
                item.span,
            )
    names = [".".join(table.parts).lower() for table in statement.tables]
    for index, table in enumerate(statement.tables):
        if names[index] in names[:index]:
            raise source.error("This table is named twice.", table.span)
    if not is_built_in(program.text):
        return None
    try:
        arguments = read_arguments([item.text for item in statement.command])
    except ArgumentError as error:
        raise source.error(str(error), statement.command[error.index].span) from None
    # Without INTO, a single result is shown.
    if (len(statement.tables) or 1) != (outputs := BUILT_IN[program.text].outputs):
        message = f"{program.text} writes {count_of(outputs, 'table')}. Name as many after INTO."
        raise source.error(message, (statement.tables or [program])[-1].span)
    return arguments
