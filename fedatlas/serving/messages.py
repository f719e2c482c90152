"""The bodies of requests and answers. The OpenAPI page is made from them."""

from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from fedatlas.inference.alerts import MOST_REASONS
from fedatlas.serving.reading import Value

MOST_AT_ONCE = 1_000
_LONGEST_ID = 200
_ID = Field(min_length=1, max_length=_LONGEST_ID, description="Your own id of the transaction.", examples=["tx-1"])
_REASONS = Field(3, ge=0, le=MOST_REASONS, description="The most that a score gets.")


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Transaction(_Request):
    id: str = _ID
    row: dict[str, Value] = Field(
        description="By the names of the site's own columns, which `/status` lists, and written as its file has them.",
        examples=[{"time": "2024-03-01 14:05", "payer": "007", "payee": "412", "amount": 99.5}],
    )


class Transactions(_Request):
    transactions: list[Transaction] = Field(min_length=1, max_length=MOST_AT_ONCE)
    reasons: int = _REASONS
    alerts_only: bool = Field(False, description="Give reasons only for the scores that are predicted positive.")


class Label(_Request):
    id: str = _ID
    label: str | bool | int | None = Field(description="As the site's file has it. Null takes it back.", examples=["1"])


class Labels(_Request):
    labels: list[Label] = Field(min_length=1, max_length=MOST_AT_ONCE)


class Table(_Request):
    columns: list[str] = Field(min_length=1, description="As the site's own file names them.", examples=[["id", "age"]])
    rows: list[list[Value]] = Field(examples=[[["p1", 71]]])


class Tables(_Request):
    """What `fedatlas predict` would read from files. A model of several types takes its tables by name."""

    nodes: Table | dict[str, Table] | None = None
    edges: Table | dict[str, Table] | None = None
    tables: dict[str, Table] | None = Field(None, description="Of a database, in place of those two.")
    allow_damage: bool = Field(False, description="Score tables that look damaged, with warnings.")
    reasons: int = _REASONS


class CitedRow(BaseModel):
    table: str
    row: int = Field(description="Among the rows that were sent, from 1.")
    cells: dict[str, str]


class Cited(BaseModel):
    id: str | None = Field(description="If the service knows one.")
    row: int | None = Field(description="Among the export's rows of data, from 1. Null if the export lacks it.")
    source: str
    target: str
    cells: dict[str, str]


class Reason(BaseModel):
    factor: str = Field(description="The same words for the same cause in every answer.")
    text: str
    weight: float = Field(
        description="How far the score's log-odds fall when the factor is typical. For an amount, standard deviations."
    )
    counterparties: list[str]
    transactions: list[Cited]
    rows: list[CitedRow] = Field(description="In a database, in place of counterparties and transactions.")


class Score(BaseModel, allow_inf_nan=False):
    id: str
    prediction: str | float
    score: float
    probability: float | None = Field(description="Calibrated on validation data. Null if the model has none.")
    columns: dict[str, float | str] = Field(description="The other columns of `fedatlas predict`, such as `low`.")
    reasons: list[Reason]


_NEW = Field(description="False if this id was known, so that nothing was added.")


class ScoredTransaction(Score):
    new: bool = _NEW


class ScoredAccounts(BaseModel):
    id: str
    new: bool = _NEW
    accounts: list[Score] = Field(description="Its ends that are the site's own, the payer first.")


_Scored = TypeVar("_Scored", ScoredTransaction, ScoredAccounts)


class Answer(BaseModel, Generic[_Scored]):
    transactions: list[_Scored]
    new_parties: list[str] = Field([], description="Those that the history did not have. A miswritten id shows here.")
    warnings: list[str]


class TablesAnswer(BaseModel):
    scores: list[Score] = Field(description="With reasons, the highest come first.")
    warnings: list[str]


class Labelled(BaseModel):
    labelled: int


class TakenBack(BaseModel):
    id: str


class ModelStatus(BaseModel):
    site: str
    model: str
    warnings: list[str] = Field(description="Of the model, the site's files and the accepted transactions.")


class Status(ModelStatus):
    scores: Literal["transactions", "accounts"]
    exported: int = Field(description="Transactions in the site's files.")
    added: int = Field(description="Accepted transactions that those files lack.")
    required_columns: list[str]
    optional_columns: list[str]


class Refusal(BaseModel):
    detail: str
