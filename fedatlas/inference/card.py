"""One page about a saved model, for whoever must approve its use."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.errors import ConfigError
from fedatlas.features.groups import graph_words
from fedatlas.features.phrases import number, own_name, percent
from fedatlas.features.profile import ColumnProfile, TableProfile, columns_read
from fedatlas.inference.memory import Slice
from fedatlas.inference.model_file import SiteModel
from fedatlas.inference.reasons import COUNTERPARTIES
from fedatlas.inference.review import FEWEST_TO_RANK
from fedatlas.io.faults import counted, quoted
from fedatlas.report import plots
from fedatlas.report.html import Section, page
from fedatlas.report.site_page import model_label, model_table, reading_notes, split_table, summary
from fedatlas.report.site_verdict import ENOUGH_TO_JUDGE, Comparison
from fedatlas.report.tables import Table, metric_name, score_text
from fedatlas.schema.definition import NODE_TYPE, RELATION
from fedatlas.storage.audit import Audit, file_hash
from fedatlas.tasks.calibration import Bin, Interval, calibration_error

_ONLY_TABLES = "This is kept only for a model of tables."
_MOST_DRIVERS = 12


class Card:
    def __init__(self, saved: SiteModel, file: Path | None) -> None:
        if saved.memory is None:
            raise ConfigError("A card describes predictions of a label, and this model ranks links.")
        self.site, self.chosen, self.task, self.memory = saved.site, saved.chosen, saved.ensemble.task, saved.memory
        self.review = saved.memory.review
        self.verdict = self.review.verdict and _without_lucky_figures(self.review.verdict)
        self.preprocessor = saved.preprocessor
        self.hashes = _file_hashes(file) if file else {}
        self.hashes |= {"Schema": self.preprocessor.agreed.digest} if self.preprocessor else {}

    def page(self) -> str:
        verdict, generated = self.verdict, " (generated data)" if self.verdict and self.verdict.generated else ""
        lead = f"The site keeps the model '{self.chosen}'."
        if verdict:
            kept, metric = verdict.models[verdict.chosen], metric_name(verdict.metric)
            bounds = " (95% interval {:.3f} to {:.3f})".format(*kept.interval) if kept.interval else ""
            lead = (
                f"{model_label(verdict.chosen)} ('{self.chosen}'), with test {metric} {score_text(kept.test)}{bounds}."
            )
            if kept.test is None:
                lead = f"{model_label(verdict.chosen)} ('{self.chosen}'). The test set has too few labels to score it."
        hashes = {**self.hashes, **self.review.hashes}
        sections = [
            self._data(),
            self._split(),
            self._baselines(),
            self._calibration(),
            self._drivers(),
            self._slices("Scores by segment", "Segment", self.review.segments),
            self._slices("Scores over time", "Period", self.review.periods),
            Section("Privacy", sentences=list(self._privacy())),
            Section("Limits", sentences=list(self._limits())),
            Section("Hashes", Table(["Of", "SHA-256"], [list(row) for row in hashes.items()])),
        ]
        return page(f"Model card of {self.site}{generated}", lead, sections)

    def _missing(self, heading: str, otherwise: str) -> Section:
        cause = (
            _ONLY_TABLES if self.preprocessor is None else otherwise if self.memory.profile else str(self.memory.lacks)
        )
        return Section(heading, sentences=[cause])

    def _data(self) -> Section:
        if self.preprocessor is None:
            return Section("Data", sentences=[_ONLY_TABLES])
        schema, profile, label = self.preprocessor.agreed, self.memory.profile, self.preprocessor.agreed.label
        goal = self.task.goal.format(example=self._example, name=label.name, count=len(label.classes))
        if label.positive:
            goal = f"scores each {self._example} for whether its label '{label.name}' is '{label.positive}'"
        sentences = [f"The model {goal}.", *filter(None, [self.memory.lacks])]
        tables = profile.tables if profile else {}
        if tables and self.preprocessor.rehearsal:
            sentences.append("These figures are of the whole folder that the rehearsal cut into sites.")
        for title, table in tables.items():
            time, day = table.time, schema.edges.clock.day
            when = f", from about {day(time.first)} to {day(time.last)}" if time else ""
            sentences.append(f"The {title} had {counted(table.rows, 'row')}{when}.")
        if schema.database and schema.database.time_type:
            sentences.append("Each input is computed from the rows that were known at an example's time.")
        rows, header = (
            list(self._columns(self.preprocessor, tables)),
            ["Column", "Of", "Type", "Blank", "Unknown codes"],
        )
        return Section(
            "Data", Table([*header, "Quartiles of its size, without zeros"], rows) if rows else None, sentences
        )

    @property
    def _example(self) -> str:
        """What one scored row is, in the words of the site's own tables."""
        if self.preprocessor is None:
            return "example"
        schema = self.preprocessor.agreed
        if schema.database:
            return f"row of {quoted(schema.database.examples)}"
        if schema.predict == "edges":
            return "transaction"
        is_bank = self.preprocessor.mapping.edges and (schema.edges.amount or schema.edges.time) and not schema.is_typed
        return " or ".join(schema.scored_types) or (
            "account" if is_bank else "node" if self.preprocessor.mapping.edges else "row"
        )

    def _columns(self, preprocessor: Preprocessor, tables: Mapping[str, TableProfile]) -> Iterator[list[str]]:
        """A type or relation of a typed graph is shown with the columns that it has."""
        for source, columns in columns_read(preprocessor.agreed).items():
            for column in (one for one in columns if one.name not in (NODE_TYPE, RELATION)):
                found = {
                    title: table.columns[column.name]
                    for title, table in tables.items()
                    if table.source == source and column.name in table.columns
                }
                filled = {title: profile for title, profile in found.items() if profile.blank < 1} or found
                name = own_name(column.name, preprocessor.mapping.tables.get(source), preprocessor)
                for title, profile in filled.items() or [(source, None)]:
                    yield [column.plain_name if name == column.name else name, title, column.type, *_profiled(profile)]

    def _split(self) -> Section:
        if self.verdict is None:
            return self._missing("Split", _ONLY_TABLES)
        privacy = self.review.privacy
        return Section("Split", split_table(self.verdict), [one for one in self.verdict.notes if one not in privacy])

    def _baselines(self) -> Section:
        if self.verdict is None:
            return self._missing("Baselines", _ONLY_TABLES)
        return Section("Baselines", model_table(self.verdict), [summary(self.verdict), *reading_notes(self.verdict)])

    def _calibration(self) -> Section:
        raw, bins = self.review.score_bins, self.review.probability_bins
        if not bins:
            cause = self.memory.lacks or "The model had too few validation or test labels to tell."
            return Section("Calibration", sentences=[cause])
        if isinstance(self.memory.calibrations.get(self.chosen), Interval):
            return Section("Calibration", sentences=list(_coverage(*bins)))
        sentences = [
            f"{self.task.calibrated_columns} is the score after calibration on validation data. On the "
            f"test rows its expected calibration error, over ten equally wide bins, is {calibration_error(bins):.3f}. "
            f"That of the raw score is {calibration_error(raw):.3f}.",
            f"The probabilities add up to {sum(one.rows * one.stated for one in bins):,.0f}, and the number observed "
            f"is {sum(one.rows * one.observed for one in bins):,.0f}. A wide gap means that the test rows are unlike "
            "the validation rows.",
        ]
        rows = [[percent(one.stated), percent(one.observed), f"{one.rows:,}"] for one in bins]
        table = Table(["Mean probability", "Observed", "Test rows"], rows)
        return Section("Calibration", table, sentences, [_reliability_chart(raw, bins)])

    def _drivers(self) -> Section:
        heading = "What drives the model"
        if not (drivers := self.review.drivers):
            return self._missing(
                heading, "It is measured only with report=true, validation labels and 100 factors or fewer."
            )
        top = [(name, change) for name, change in drivers.items() if change][:_MOST_DRIVERS]
        method = (
            "Each factor was set to its typical value in a sample of validation rows, with rare labels weighted up. "
            f"The change is the mean size of what that did to {self.task.weight_scale}."
        )
        others = graph_words(self.preprocessor.agreed)["Partners"] if self.preprocessor else COUNTERPARTIES
        total = sum(drivers.values()) or 1.0
        rows = [
            [others if name == COUNTERPARTIES else name, f"{change:.2f}", percent(change / total)]
            for name, change in top
        ]
        return Section(heading, Table(["Factor", "Change", "Share of all"], rows), [method])

    def _slices(self, heading: str, kind: str, slices: Sequence[Slice]) -> Section:
        if not slices or self.verdict is None:
            what = "times" if kind == "Period" else "columns to be grouped by"
            return self._missing(heading, f"The test rows have no {what}.")
        metric, yes_no = metric_name(self.verdict.metric), slices[0].positives is not None
        header = [kind, "Test rows", metric[0].upper() + metric[1:]]
        header += ["Positives", "Alerts", "Alert rate", "Precision", "Recall"] if yes_no else []
        rows = [
            [one.name, f"{one.rows:,}", score_text(one.metric), *(_alert_cells(one) if yes_no else ())]
            for one in slices
        ]
        caution = f"A row with under {ENOUGH_TO_JUDGE} positives is mostly luck. Under {FEWEST_TO_RANK} get no score."
        return Section(heading, Table(header, rows), [caution] if yes_no else [])

    def _privacy(self) -> Iterator[str]:
        yield from self.review.privacy or ["The model file does not say. See the report of its run."]
        yield (
            "The model file, this card and all scores stay at the site. No guarantee covers them: they were fitted to "
            "its own data with no noise. A real site's ledger holds what all its runs spent: `fedatlas privacy ledger`."
        )

    def _limits(self) -> Iterator[str]:
        verdict, memory = self.verdict, self.memory
        if verdict and verdict.generated:
            yield "The data is generated, so these figures say nothing of real data."
        if self.preprocessor and self.preprocessor.rehearsal:
            yield f"This is a rehearsal, on one of {self.preprocessor.rehearsal.parts} parts of one folder."
        if verdict and (rare := verdict.splits["test"].rare) < ENOUGH_TO_JUDGE:
            yield f"The test set has only {rare} {self.task.scarce}, so these scores are mostly luck."
        if verdict and (rare := verdict.splits["val"].rare) < ENOUGH_TO_JUDGE:
            yield f"Validation has only {rare} {self.task.scarce}, so the calibration and any threshold are rough."
        if self.preprocessor and self.preprocessor.across.sources:
            yield "The model reads what crossed from other sites, which goes stale unless it is refreshed."
        yield (
            "All figures are of labelled rows. If those were picked for review, and not at random, the model learns "
            "that choice too, and the calibration holds only for rows that are picked in the same way."
        )
        yield "Intervals treat test rows as independent. Where positives come in groups they are too narrow."
        yield "Reasons and drivers say what the model goes by, which need not be a cause."
        yield "The scores by segment are no audit of fairness."
        if memory.profile:
            rate = memory.alert_rate
            usual = f" The usual alert rate is {percent(rate.alerts / rate.rows)}." if rate else ""
            yield (
                "`fedatlas predict` stops on an export that looks damaged, and warns of a shorter history, a changed "
                "scale, unknown codes, blanks and an unusual alert rate. It cannot see a slow change, or a change in "
                f"what the label means.{usual}"
            )


def _without_lucky_figures(verdict: Comparison) -> Comparison:
    """A ROC AUC or an average precision of one or two positives says where those few landed, and nothing more."""
    verdict = verdict.model_copy(deep=True)
    figures = {"val": ["val"], "test": ["test", "interval", "roc_auc", "precision", "recall"]}
    for split, size in verdict.splits.items():
        if verdict.metric != "accuracy" and size.rare < FEWEST_TO_RANK and split in figures:
            blanks = dict.fromkeys(figures[split])
            verdict.models = {name: scores.model_copy(update=blanks) for name, scores in verdict.models.items()}
            verdict.gain = None if split == "test" else verdict.gain
    return verdict


def _file_hashes(file: Path) -> dict[str, str]:
    """Return the model file's hash, and those of its tables if the audit record beside it is this model's."""
    own, audit = file_hash(file), Audit.read(file.parent) if (file.parent / Audit.file_name).is_file() else None
    tables = audit.data_hashes if audit and own in audit.file_hashes.values() else {}
    return {"Model file": own} | {f"Data: {name}": digest for name, digest in tables.items()}


def _coverage(measured: Bin) -> Iterator[str]:
    yield (
        f"`low` and `high` are meant to hold {percent(measured.stated)} of the true amounts. On the "
        f"{measured.rows:,} test rows they hold {percent(measured.observed)}."
    )
    yield (
        "They are a conformal interval, from the errors on validation data. Its share is an average over all rows: "
        "rows that are hard to predict, or unlike the validation rows, fall outside more often."
    )


def _profiled(profile: ColumnProfile | None) -> list[str]:
    if profile is None:
        return ["", "", ""]
    unknown = percent(profile.unknown) if profile.unknown else ""
    return [percent(profile.blank), unknown, " / ".join(map(number, profile.quartiles))]


def _alert_cells(one: Slice) -> list[str]:
    positives, alerts, caught = one.positives or 0, one.alerts or 0, one.caught or 0
    shares = (
        percent(part / whole) if whole else ""
        for part, whole in ((alerts, one.rows), (caught, alerts), (caught, positives))
    )
    return [f"{positives:,}", f"{alerts:,}", *shares]


def _reliability_chart(raw: Sequence[Bin], calibrated: Sequence[Bin]) -> plots.Chart:
    curves = [plots.Line("ideal", [(0, 0), (1, 1)], plots.GREY, width=0.8)]
    for name, bins, colour in (("score", raw, plots.ORANGE), ("probability", calibrated, plots.BLUE)):
        curves.append(plots.Line(name, [(one.stated, one.observed) for one in bins], colour, dotted=True))
    return plots.lines("Stated against observed, on test data", "stated", "observed", curves)
