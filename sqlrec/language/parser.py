"""The grammar. Each method reads the rule in its docstring. `VERBS` names the one for each verb."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.lexer import Kind, tokenize
from sqlrec.language.limits import MAX_COLUMNS, MAX_SCRIPT_CHARACTERS
from sqlrec.language.list_values import texts_in
from sqlrec.language.source import Source, Span
from sqlrec.language.splitter import split
from sqlrec.language.variables import Substituter
from sqlrec.language.verbs import VERBS, words_after
from sqlrec_runtime.errors import Error, is_secret


def parse(
    script: str, variables: Mapping[str, object] | None = None, dialect: str = "duckdb"
) -> list[syntax.Statement]:
    """The statements of a script, with their variables filled in."""
    script = _readable(script)
    substituter = Substituter(script, variables or {}, dialect)
    secrets = {k: str(v) for k, v in (variables or {}).items() if is_secret(k, str(v))}
    masker = Substituter(script, {**(variables or {}), **dict.fromkeys(secrets, "***")}, dialect)
    secret_texts = tuple(text for name in secrets for text in texts_in((variables or {})[name]))
    statements: list[syntax.Statement] = []
    position, line, column = 0, 1, 1
    for piece in split(script, dialect):
        start = piece.regions[0].span.start
        line, column = Source(script[position:start], line, column).position(start - position)
        position = start
        text, queries = "", []
        for region in piece.regions:
            filled = substituter.fill(region)
            if region.is_query:
                queries.append(Span(len(text), len(text) + len(filled)))
            text += filled
        masked = "".join(map(masker.fill, piece.regions)) if secrets else text
        source = Source(text, line, column, masked, secret_texts)
        statement = _Parser(source, tokenize(source, queries)).statement()
        statements.append(replace(statement, source=source))
    return statements


def _readable(script: str) -> str:
    if len(script) > MAX_SCRIPT_CHARACTERS:
        raise Error(
            f"The script is longer than the limit of {MAX_SCRIPT_CHARACTERS:,} characters. "
            "Split it, or keep its data in a file: SELECT * FROM 'data.csv'."
        )
    script = script.removeprefix("\ufeff")
    try:
        offset = script.find("\0")
        script.encode()
    except UnicodeEncodeError as error:
        offset = error.start
    if offset >= 0:
        message = "This character is not text. Save the script as UTF-8."
        raise Source(script).error(message, Span(offset, offset + 1))
    return script


class _Parser(Cursor):
    def statement(self) -> syntax.Statement:
        statement = (
            self._query_statement()
            if self._starts_with_query()
            else self._rule(self.advance().text.upper())()
        )
        self.expect_end()
        return statement

    def _starts_with_query(self) -> bool:
        return self.peek().kind is Kind.QUERY or self.peek().text.upper() == "TO"

    def _query_statement(self) -> syntax.Statement:
        """query [TO verb …]"""
        query = self.query()
        if self.peek().kind is Kind.END:
            return syntax.Sql(query)
        self.expect("TO")
        return self._rule("TO")(query)

    def _rule(self, first: str) -> Callable[..., syntax.Statement]:
        """The method for the verb that the next word completes."""
        second = next((word for word in words_after(first) if self.accept(word)), None)
        if second is None:
            raise self.unexpected()
        verb = next(verb for verb in VERBS if verb.keywords == f"{first} {second}")
        return getattr(self, f"_{verb.rule}")

    def _train(self, query: syntax.Query) -> syntax.Train:
        """Model [WITH options] {COLUMN …} [LABEL name {, name}] [USING [IF EXISTS] model] INTO name

        As in SQLFlow, LABEL may also come before COLUMN.
        """
        model_type = self.name("a model, such as DeepFM")
        options = self._options()
        columns = self._column_clauses()
        labels = self.separated(self._label) if self.accept("LABEL") else ()
        columns += self._column_clauses()
        warm_start, if_exists = None, False
        if self.accept("USING"):
            if_exists = self.accept("IF", "EXISTS")
            warm_start = self._model()
        self.expect("INTO")
        into = self.name("a name for the model")
        if sum(len(clause.columns) for clause in columns) > MAX_COLUMNS:
            message = f"A statement can list at most {MAX_COLUMNS:,} columns."
            raise self.source.error(message, columns[-1].columns[-1].span)
        return syntax.Train(
            query, model_type, into, options, columns, labels, warm_start, if_exists
        )

    def _column_clauses(self) -> tuple[syntax.ColumnClause, ...]:
        """{COLUMN column {, column} [FOR group]}"""
        clauses = []
        while self.accept("COLUMN"):
            columns = self.separated(lambda: self.expression("a column"))
            group = self.name("a group") if self.accept("FOR") else None
            clauses.append(syntax.ColumnClause(columns, group))
        return tuple(clauses)

    def _predict(self, query: syntax.Query) -> syntax.Predict:
        """[[schema.]table.]column [WITH options] USING model"""
        return syntax.Predict(query, *self._target())

    def _embed(self, query: syntax.Query) -> syntax.Embed:
        """[[schema.]table.]column [WITH options] USING model"""
        return syntax.Embed(query, *self._target())

    def _target(self) -> tuple[syntax.Path | None, str, syntax.Name, tuple[syntax.Option, ...]]:
        target = self.path("a column or table.column to write", longest=4)
        *table, column = target.parts
        if column.upper() == "USING" and self.peek().text.upper() not in ("USING", "WITH"):
            message = "Name the column to write before USING: p, or scored.p for a table."
            raise self.source.error(message, target.span)
        options = self._options()
        self.expect("USING")
        model = self._model()
        if self.peek().text.upper() == "INTO":
            message = f"The table goes before the column, as in scored.{column}. Leave INTO out."
            raise self.source.error(message, self.peek().span)
        return replace(target, parts=tuple(table)) if table else None, column, model, options

    def _evaluate(self, query: syntax.Query) -> syntax.Evaluate:
        """model [THEN ranker] {, model [THEN ranker]} lists [WITH options] [LABEL name] [INTO table]"""
        (model, *others), rankers = zip(*self.separated(self._model_and_ranker), strict=True)
        lists, options = self._lists(), self._options()
        label = self._label() if self.accept("LABEL") else None
        more = tuple(others), rankers if any(rankers) else ()
        return syntax.Evaluate(query, model, options, label, self._into(), *more, **lists)

    def _monitor(self, query: syntax.Query) -> syntax.Monitor:
        """model [WITH options] [INTO table]"""
        return syntax.Monitor(query, self._model(), self._options(), self._into())

    def _maximize(self, query: syntax.Query) -> syntax.Maximize:
        return syntax.Maximize(query, *self._problem())

    def _minimize(self, query: syntax.Query) -> syntax.Minimize:
        return syntax.Minimize(query, *self._problem())

    def _problem(self) -> tuple[Any, ...]:
        """objective [CONSTRAINT rule {, rule}] [WITH options] [USING solver] [INTO table]"""
        objective = self.formula("an objective, such as SUM(score * pick)")
        rules: tuple[syntax.Formula, ...] = ()
        if self.accept("CONSTRAINT"):
            rules = self.separated(lambda: self.formula("a rule, such as SUM(pick) <= 10"))
        options = self._options()
        solver = self.name("a solver") if self.accept("USING") else None
        return objective, rules, options, solver, self._into()

    def _run(self, query: syntax.Query) -> syntax.Run:
        """image CMD "program" {, "argument"} [INTO table {, table}]"""
        if self.peek().text.upper() == "CMD":
            raise self.unexpected("an image, such as local")
        image = self.name("an image, such as local")
        if image.quoted and self.peek().text.upper() != "CMD":
            message = 'An image and CMD come first. Write TO RUN local CMD "program".'
            raise self.source.error(message, image.span)
        self.expect("CMD")
        command = self.separated(self._in_quotes)
        tables = self.separated(self._table) if self.accept("INTO") else ()
        return syntax.Run(query, image, command, tables)

    def _in_quotes(self) -> syntax.Name:
        # A bare --flag would be a comment, and the next word would pass for the argument.
        if self.peek().kind is not Kind.QUOTED:
            raise self.unexpected("a program or an argument, in quotes")
        return self.name("")

    def _model_and_ranker(self) -> tuple[syntax.Name, syntax.Name | None]:
        """model [THEN ranker]"""
        return self._model(), self._model() if self.accept("THEN") else None

    def _explain(self, query: syntax.Query) -> syntax.Explain:
        """model [WITH options] [USING explainer] [INTO table]"""
        model, options = self._model(), self._options()
        explainer = self.name("an explainer") if self.accept("USING") else None
        return syntax.Explain(query, model, options, explainer, self._into())

    def _recommend(self, query: syntax.Query) -> syntax.Recommend:
        """k [SIMILAR] lists [WITH options] USING model [THEN ranker] [INTO table]"""
        k = self.peek()
        if k.kind is not Kind.NUMBER or not k.text.isdigit() or int(k.text) == 0:
            raise self.unexpected("the number of items for each user, such as 10")
        self.advance()
        similar, lists, options = self.accept("SIMILAR"), self._lists(), self._options()
        self.expect("USING")
        (model, ranker), into = self._model_and_ranker(), self._into()
        return syntax.Recommend(query, int(k.text), model, options, into, similar, ranker, **lists)

    def _promote(self, query: syntax.Query) -> syntax.Promote:
        """model AS alias lists [WITH options] [INTO table]"""
        model = self._model()
        self.expect("AS")
        alias, lists = self.name("an alias"), self._lists()
        return syntax.Promote(query, model, alias, self._options(), self._into(), **lists)

    def _lists(self) -> dict[str, Any]:
        """[FROM (query)] [GIVEN (query)] [EXCEPT (query)], in any order"""
        left, found = {"FROM": "items", "GIVEN": "given", "EXCEPT": "seen"}, {}
        while word := next(filter(self.accept, left), None):
            found[left.pop(word)] = self._subquery()
        return found

    def _show_models(self) -> syntax.ShowModels:
        return syntax.ShowModels(self._into())

    def _show_versions(self) -> syntax.ShowVersions:
        return syntax.ShowVersions(self._model(), self._into())

    def _show_train(self) -> syntax.ShowTrain:
        return syntax.ShowTrain(self._model(), self._into())

    def _show_features(self) -> syntax.ShowFeatures:
        return syntax.ShowFeatures(self._model(), self._into())

    def _show_trials(self) -> syntax.ShowTrials:
        return syntax.ShowTrials(self._model(), self._into())

    def _show_embeddings(self) -> syntax.ShowEmbeddings:
        """model COLUMN name [INTO table]"""
        model = self._model()
        self.expect("COLUMN")
        return syntax.ShowEmbeddings(model, self.name("a column"), self._into())

    def _alter(self) -> syntax.AlterModel:
        """model (SET | DROP) ALIAS alias"""
        model = self._model()
        drop = not self.accept("SET")
        self.expect(*(("DROP", "ALIAS") if drop else ("ALIAS",)))
        return syntax.AlterModel(model, self.name("an alias"), drop)

    def _drop(self) -> syntax.DropModel:
        """[IF EXISTS] model [CASCADE]"""
        if_exists = self.accept("IF", "EXISTS")
        return syntax.DropModel(self._model(), if_exists, self.accept("CASCADE"))

    def _export(self) -> syntax.ExportModel:
        """model TO 'folder' [WITH options]"""
        model = self._model()
        self.expect("TO")
        return syntax.ExportModel(model, self.name("a folder"), self._options())

    def _options(self) -> tuple[syntax.Option, ...]:
        return self.separated(self.option) if self.accept("WITH") else ()

    def _model(self) -> syntax.Name:
        return self.name("the name of a trained model")

    def _label(self) -> syntax.Name:
        return self.name("the label's column")

    def _into(self) -> syntax.Path | None:
        return self._table() if self.accept("INTO") else None

    def _table(self) -> syntax.Path:
        return self.path("a table", longest=3)

    def _subquery(self) -> syntax.Query:
        if not self.accept("("):
            message = "Expected a query in brackets, such as (SELECT * FROM items)."
            raise self.source.error(message, self.peek().span)
        query = self.query()
        self.expect(")")
        return query
