"""One page about a saved model, for whoever must approve its use."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fedatlas.data.tables.profile import ColumnProfile
from fedatlas.data.tables.recipe import Recipe
from fedatlas.data.tables.schema import Column
from fedatlas.data.tables.splits import show_time
from fedatlas.errors import ConfigError
from fedatlas.features.phrases import number, own_name, percent
from fedatlas.inference.memory import Slice
from fedatlas.model_file import SiteModel
from fedatlas.report import plots
from fedatlas.report.html import Section, page
from fedatlas.report.site_page import model_label, model_table, reading_notes, split_table, summary
from fedatlas.report.site_verdict import ENOUGH_TO_JUDGE
from fedatlas.report.tables import Table, metric_name, score_text
from fedatlas.storage.audit import Audit, file_hash
from fedatlas.tasks.calibration import Bin, Interval, calibration_error

_ONLY_TABLES = "This is kept only for tables of accounts or of transactions."
_MOST_DRIVERS = 12


class Card:
    def __init__(self, saved: SiteModel, file: Path | None) -> None:
        if saved.memory is None:
            raise ConfigError("A card describes predictions of a label, and this model ranks links.")
        self.site, self.chosen, self.task, self.memory = saved.site, saved.chosen, saved.ensemble.task, saved.memory
        self.review, self.verdict = saved.memory.review, saved.memory.review.verdict
        self.recipe = Recipe.checked(saved.preprocessing) if "agreed" in saved.preprocessing else None
        self.hashes = _file_hashes(file) if file else {}
        self.hashes |= {"Schema": self.recipe.agreed.digest} if self.recipe else {}

    def page(self) -> str:
        verdict, generated = self.verdict, " (generated data)" * bool(self.verdict and self.verdict.generated)
        lead = f"The site keeps the model '{self.chosen}'."
        if verdict:
            kept, metric = verdict.models[verdict.chosen], metric_name(verdict.metric)
            bounds = " (95% interval {:.3f} to {:.3f})".format(*kept.interval) if kept.interval else ""
            lead = (
                f"{model_label(verdict.chosen)} ('{self.chosen}'), with test {metric} {score_text(kept.test)}{bounds}."
            )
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
        cause = _ONLY_TABLES if self.recipe is None else otherwise if self.memory.profile else str(self.memory.lacks)
        return Section(heading, sentences=[cause])

    def _data(self) -> Section:
        if self.recipe is None:
            return Section("Data", sentences=[_ONLY_TABLES])
        schema, mapping, profile = self.recipe.agreed, self.recipe.mapping, self.memory.profile
        example = "transaction" if schema.predict == "edges" else " or ".join(schema.scored_types) or "account"
        example = schema.database.examples if schema.database else example
        target = f" is '{schema.label.positive}'" if schema.label.positive else ""
        sentences = [f"The model scores each {example} for whether its label '{schema.label.name}'{target}."]
        if not target:
            goal = self.task.goal.format(example=example, name=schema.label.name, count=len(schema.label.classes))
            sentences = [f"The model {goal}."]
        if profile and schema.database:
            sentences.append(
                f"The site had {profile.accounts:,} examples. Each column is read as of an example's time."
            )
        elif profile:
            dated, period = bool(schema.edges.time and schema.edges.time.type == "date"), profile.period or ()
            days = (show_time(time // 1 if dated else time, dated) for time in period)
            when = ", from about {} to {}".format(*days) if period else ""
            sentences.append(f"The site had {profile.accounts:,} accounts and {profile.edges:,} edges{when}.")
        rows = [
            [
                own_name(column.name, file, self.recipe),
                self._table_of(column, table),
                column.type,
                *_profiled(known.get(column.name)),
            ]
            for table, columns, file, known in (
                ("nodes", schema.columns, mapping.nodes, profile.node_columns if profile else {}),
                ("edges", schema.edges.columns, mapping.edges, profile.edge_columns if profile else {}),
            )
            for column in columns
        ]
        header = ["Column", "Table", "Type", "Blank", "Unknown codes", "Quartiles of its size, without zeros"]
        return Section(
            "Data",
            Table(header, rows) if rows else None,
            sentences if profile else [*sentences, str(self.memory.lacks)],
        )

    def _table_of(self, column: Column, otherwise: str) -> str:
        layout = self.recipe and self.recipe.agreed.database
        return layout.end_of(column.feature.path) if layout and column.feature else otherwise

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
            f"{self.task.calibrated_columns} is the score after beta calibration on validation data. On the "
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
        top = list(drivers.items())[:_MOST_DRIVERS]
        method = (
            "Each factor was set to its typical value in a sample of validation rows, with rare labels weighted up. "
            f"The change is the mean size of what that did to {self.task.weight_scale}."
        )
        total = sum(drivers.values()) or 1.0
        rows = [[name, f"{change:.2f}", percent(change / total)] for name, change in top]
        return Section(heading, Table(["Factor", "Change", "Share of all"], rows), [method])

    def _slices(self, heading: str, kind: str, slices: Sequence[Slice]) -> Section:
        if not slices or self.verdict is None:
            what = "times" if kind == "Period" else "columns to be grouped by"
            return self._missing(heading, f"The test rows have no {what}.")
        metric, yes_no = metric_name(self.verdict.metric), slices[0].positives is not None
        header = [kind, "Test rows", metric[0].upper() + metric[1:]]
        header += ["Positives", "Alerts", "Alert rate", "Precision", "Recall"] * yes_no
        rows = [
            [one.name, f"{one.rows:,}", score_text(one.metric), *(_alert_cells(one) if yes_no else ())]
            for one in slices
        ]
        caution = f"A row with under {ENOUGH_TO_JUDGE} positives is mostly luck."
        return Section(heading, Table(header, rows), [caution] * yes_no)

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
        if self.recipe and self.recipe.rehearsal:
            yield f"This is a rehearsal, on one of {self.recipe.rehearsal.parts} parts of one folder."
        if verdict and (rare := verdict.splits["test"].rare) < ENOUGH_TO_JUDGE:
            yield f"The test set has only {rare} {self.task.scarce}, so these scores are mostly luck."
        if verdict and (rare := verdict.splits["val"].rare) < ENOUGH_TO_JUDGE:
            yield f"Validation has only {rare} {self.task.scarce}, so the calibration and any threshold are rough."
        if self.recipe and self.recipe.across.sources:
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
                "`fedatlas predict` warns of a shorter history, a changed scale, unknown codes, blank columns and an "
                f"unusual alert rate. It cannot see a slow change, or a change in what the label means.{usual}"
            )


def _file_hashes(file: Path) -> dict[str, str]:
    """A real site's audit record has those of its tables too, unless it is some other model's."""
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
    chart = plots.Chart("Stated against observed, on test data")
    with plots.drawing(chart) as axes:
        axes.plot([0, 1], [0, 1], color=plots.GREY, linewidth=0.8, label="ideal")
        for bins, colour, label in ((raw, plots.ORANGE, "score"), (calibrated, plots.BLUE, "probability")):
            axes.plot([one.stated for one in bins], [one.observed for one in bins], "o-", color=colour, label=label)
        axes.set(xlabel="stated", ylabel="observed")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return chart
