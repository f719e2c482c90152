"""What the name of a table or a column suggests. A name only ever proposes, and the values must agree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fedatlas.io.spelling import fold, loosely, names_an_amount, words

_ID_WORDS = frozenset({"id", "key", "no", "nr", "num", "number", "code", "ref", "uuid", "guid", "fk", "pk", "mrn"})
_WORDS_IN_ID = r"(paid|valid|fluid|acid|lipid|void|grid|covid|roid|opioid|liquid|rapid|solid|brid|humid|^[mba]id)$"
_WORDS_IN_ID += r"|(mon|tur|hoc|whis|don|joc)key$"
_ENDS = frozenset({"source", "target", "src", "dst", "from", "to", "payer", "payee", "sender", "receiver", "recipient"})
_ENDS |= {"origin", "dest", "destination"}
_THINGS = frozenset({"product", "item", "shop", "store", "merchant", "seller", "business", "movie", "book", "asin"})
_ROLES = frozenset({"author", "owner", "creator", "buyer", "reviewer", "requester", "assignee"})
#: Each of the first may have several of the second.
_PEOPLE = (
    r"(patient|person|subj|subject|cust|customer|client|user|member|student|borrower|subscriber|people|participant"
    r"|respondent|individual|applicant|beneficiary|^pat|^pt|mrn|uniquep|^[pu]"
    r"|kunde|kunden|patienten|cliente|paciente|klant)(unique|master|global)?$",
    r"(account|card|payer|sender|holder|driver|player|employee|household)$",
)
#: Many people share one of these.
_PLACES = r"hosp|site|cent(er|re)|clinic|ward|provider|branch|office|region|district|county|zip|post|school|class|team"
_TIME_WORDS = r"(datetime|timestamp|date|time|offset|dttm|dt|ts|step|tick)"
#: What a study waits for.
_EVENTS = r"death|died|dead|mortality|surviv\w+|alive|event|cens(or(ed)?)?|delta|relapsed?|recur(red|rence)?|fustat"
#: The length of each unit of time.
SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
SECONDS |= {"month": 2_629_800, "quarter": 7_889_400, "year": 31_557_600}
_SHORT_UNITS = {"sec": "second", "secs": "second", "mins": "minute", "hrs": "hour"}
#: As in `id_student` and `SK_ID_CURR`. `id_01` is more often one of several anonymous measures.
_LEADING_ID = re.compile(r"(\w\w )?(id|pk|fk) (?=\D)")


@dataclass(frozen=True)
class Wanted:
    name: str
    #: Other names that it goes by, in lower case and without spaces or underscores. `id` may follow any.
    aliases: tuple[str, ...] = ()
    needed: bool = True

    def among(self, names: Sequence[str]) -> list[str]:
        """Those that could be meant, the likeliest first. `product_id` is meant where `product` is there too."""
        found: list[str] = []
        for alias in (self.name, *self.aliases):
            plain, with_id = ([name for name in names if loosely(name) == alias + end] for end in ("", "id"))
            found += with_id or plain
        return found


TIME = Wanted("time", ("timestamp", "datetime", "date", "ts", "createdat", "eventtime"), needed=False)
ITEM = Wanted("item", ("movie", "product", "film", "book", "track", "song", "video", "article", "sku", "iid"))
#: The columns of each kind of link file, in their usual order.
LINK_COLUMNS: dict[str, tuple[Wanted, ...]] = {
    "triples": (
        Wanted("head", ("subject", "source", "from", "src")),
        Wanted("relation", ("predicate", "metaedge", "rel", "edgetype", "relationship", "type")),
        Wanted("tail", ("object", "target", "to", "dst")),
    ),
    "interactions": (Wanted("user", ("customer", "member", "visitor", "account", "uid")), ITEM, TIME),
    "events": (
        Wanted("source", ("src", "from", "sender", "sourcenode", "head")),
        Wanted("target", ("dst", "to", "receiver", "recipient", "destination", "targetnode", "tail")),
        TIME,
    ),
}


def singular(table: str) -> str:
    name = loosely(re.sub(r"^(dim|fact|tbl|d|t)[ _]", "", table.casefold()))
    for plural, ending in (
        ("ies", "y"),
        ("people", "person"),
        ("oses", "osis"),
        ("(?<=ss|ch|sh)es|(?<=tus)es|(?<=x)es", ""),
    ):
        name = re.sub(f"({plural})$", ending, name)
    return re.sub(r"(?<![sui])s$", "", name)


def is_id(column: str) -> bool:
    name = loosely(column)
    is_joined = name.endswith(("id", "key")) and not re.search(_WORDS_IN_ID, name)
    return is_joined or bool(_ID_WORDS & set(words(column)[-1:]) or _LEADING_ID.match(" ".join(words(column))))


def is_local_id(column: str) -> bool:
    """Whether it names things that each site numbers for itself, as `ward_id` does and `gender_concept_id` does not."""
    is_a_code = re.search(r"(concept|type|category|status|source|reason|disposition|code)$", without_id(column))
    return (loosely(column).endswith("id") or "id" in words(column)) and is_id(column) and not is_a_code


def is_code(column: str) -> bool:
    """Whether its numbers name things. `visit_number` may count them."""
    return is_id(column) and words(column)[-1] not in ("no", "nr", "num", "number")


def is_bare_id(column: str) -> bool:
    """Whether it could be any table's, as `id` is."""
    return loosely(column) in _ID_WORDS


def is_an_end(column: str) -> bool:
    return bool(_ENDS & set(words(column)))


def is_of_its_own_kind(column: str) -> bool:
    """Whether it names another row of its own table, as `manager_id` and `reply_to` do."""
    kin = r"parent|manager|supervisor|boss|mentor|reportsto|refer(r|al)|invite|sponsor|prev|predecessor|repl(y|ie)"
    return bool(re.search(rf"{kin}|cite|spouse|partner|mother|father|guarantor|original|broader", loosely(column)))


def is_row_number(column: str) -> bool:
    """As pandas, R and many exports write in every table. It links nothing."""
    return bool(re.fullmatch(r"\(column\d+\)|unnamed:?\d*|index|row(id|num|number|no|names?)?", loosely(column)))


def is_party(column: str) -> bool:
    """Whether it names someone or something, as `shop_id`, `payee` and `customer` do."""
    return is_id(column) or is_an_end(column) or column_rank(column) is not None or loosely(column) in _THINGS | _ROLES


def without_id(column: str) -> str:
    if leading := _LEADING_ID.match(spaced := " ".join(words(column))):
        return loosely(spaced[leading.end() :])
    return re.sub(rf"(?<=.)({'|'.join(sorted(_ID_WORDS, key=len, reverse=True))})$", "", loosely(column))


def is_named_after(column: str, table: str) -> bool:
    return without_id(column) in (singular(table), loosely(table)) or f"{without_id(column)}es" == loosely(table)


def mentions(column: str, table: str) -> bool:
    """As `owner_user_id` does `users`, and `ticket_id` does `support_tickets`. `user_type_id` does not."""
    stem = "".join(word for word in words(column) if word not in _ID_WORDS | _ENDS and not word.isdigit())
    is_in_column = stem.endswith(singular(table)) or without_id(column).endswith(singular(table))
    return is_in_column or (len(stem) > 3 and singular(table).endswith(stem))


def without_initials(column: str) -> str:
    """Some databases start each name with a letter or two for its table, as in `c_custkey` and `o_custkey`."""
    first, *rest = words(column) or [""]
    return "".join(rest) if len(first) <= 2 and rest and not is_bare_id("".join(rest)) else loosely(column)


def person_rank(name: str) -> int | None:
    """0 for a person, 1 for something that a person holds, such as an account, and None for anything else."""
    return next((rank for rank, word in enumerate(_PEOPLE) if re.search(word, singular(without_id(name)))), None)


def column_rank(column: str) -> int | None:
    """The `person_rank` of a column. One that counts people, as `students` and `n_card` do, has none."""
    first, *rest = words(column) or [""]
    is_a_count = loosely(column).endswith("s") or (rest and first in ("n", "count", "total"))
    return None if is_a_count else person_rank(column)


def identifies_a_person(column: str) -> bool:
    """As `email`, `ssn` and `patient_name` do, although they are not named like an id."""
    found = re.fullmatch(r"(.*?)(name|e?mail(?:address)?|phone|mobile|ssn|iban|passport|login)", loosely(column))
    if not found:
        return False
    if found[1] in ("", "full", "tele"):
        return found[0] != "name"  # a bare `name` could be anything's
    return person_rank(found[1]) is not None


def is_shared(column: str) -> bool:
    """Whether it names a place, a product, a code or a time, and so no person."""
    is_coded = loosely(column).endswith("code") and not loosely(column).startswith("id")
    is_a_thing = re.search(_PLACES, loosely(column)) or without_id(column) in _THINGS
    return bool(is_coded or is_a_thing or is_offset(column) or "age" in words(column))


def tells_of_others(column: str) -> bool:
    """Whether it was probably computed from other people's rows."""
    return bool(re.search(r"degree|neighbou?r|pagerank|centrality|betweenness|community|peer", loosely(column)))


def adds_up(column: str) -> bool:
    """Whether its total over rows means something, as that of payments does and that of pulses does not."""
    money = r"amount|amt|total|price|cost|paid|billed|charge|fee|revenue|sales|spen[dt]|refund|payment|betrag|montant"
    money += r"|dollar|usd$|eur$|euros|gbp$|(order|purchase|transaction|basket|sale|claim)value"
    return bool(re.search(rf"{money}|quantity|qty|units|count$|dose|volume|duration|points", loosely(column)))


def is_quantity(column: str) -> bool:
    """Whether its numbers are money or a measure, however much they look like dates."""
    held = r"salary|income|wage|earning|balance|limit|value|mileage|population|weight|size|bytes"
    return adds_up(column) or names_an_amount(column) or bool(re.search(held, loosely(column)))


def is_offset(column: str) -> bool:
    """Whether its numbers would be times."""
    is_worded = {"date", "offset"} & set(words(column)) or SECONDS.keys() & set(words(column)[-1:])
    return bool(
        is_worded or is_period(column) or re.search(r"(offset|time|timestamp|step|tick|date)$|^ts?$", loosely(column))
    )


def counts_from_a_start(column: str) -> bool:
    """As `hours_since_admission` does. `days_since_last_order` counts from another row, and `sleep_hours` from none."""
    own = set(words(column))
    is_relative = own & {"since", "after", "from", "elapsed", "onset", "start", "time", "relative", "rel"}
    return bool(time_unit(column) and is_relative and not own & {"last", "prior", "previous", "prev"})


def is_time(column: str) -> bool:
    """Whether it says when its row happened, whatever its values are. `response_time` may be a duration."""
    name = loosely(column)
    return bool(
        re.search(r"(date|datetime|timestamp|offset)$|^date", name)
        or name in ("time", "step", "ts")
        or is_period(column)
    )


def is_period(column: str) -> bool:
    """Whether it says in which year, week or season its row lies, as `year`, `week_no` and `yearID` do."""
    return without_id(column) in (*SECONDS, "season", "period")


def time_unit(column: str) -> str | None:
    units = (_SHORT_UNITS.get(word, word.removesuffix("s")) for word in reversed(words(column)))
    return next((unit for unit in units if unit in SECONDS), None)


def is_birth(column: str) -> bool:
    return bool(re.search(r"birth|born|^dob$|geburt|naissance", loosely(column)))


def is_ending(column: str) -> bool:
    """Whether it is the time at which a row ends or changes, and so not the time at which it came to be."""
    stems = r"stop|disch|clos|modif|expir|death|died|cancel|until|latest|resol|finish|outtime|end(time|date)"
    stems += r"|updated|(^|last)update"  # and not `signup_date`
    whole_words = {"end", "to", "due", "last", "dod", "update"}
    return bool(re.search(stems, loosely(column)) or whole_words & set(words(column)))


def is_follow_up(column: str, label: str, classes: Sequence[str]) -> bool:
    """Whether it says how long each person was watched for the label's event, as `futime` does.

    A bare `time` does so only beside an event. A loan's `status` is none if its classes are `good` and `bad`.
    """
    name, event, unit = "".join(words(column)), re.escape("".join(words(label))[:5]), "(time|days|weeks|months|years)"
    named = rf"^(fu|os|[dper]fs){unit}|(followup|^follow|lenfol|surv|survival){unit}?$"
    named += rf"|{unit}(offollowup|(to|until)(event|death|{event}))"
    is_coded = all(re.fullmatch(r"[\d.]+|dead|died|deceased|alive|censored", fold(one)) for one in classes)
    if any(re.fullmatch(_EVENTS, word) for word in words(label)):
        named += rf"|^({unit}|({event}\w*|\w\w?)time|durat(ion)?|t?stop|os|[dper]fs|los|lengthofstay)$"
    elif words(label) == ["status"] and is_coded:
        named += r"|^(\w?\w?time|t?stop)$"
    return bool(re.search(named, name)) and "since" not in words(column)


def is_overwritten(column: str) -> bool:
    """Whether it holds only the latest of several times, as `updated_at` and `last_login` do."""
    return bool(re.search(r"updated|modif|^last|latest", loosely(column)) or {"last", "update"} & set(words(column)))


def ending_of(column: str) -> str | None:
    """The stem of the end that it tells of: `disc` for `discharge_weight` and for `unit_discharge_time`."""
    found = re.search(r"disch|(?<!dis)clos(ed|ure)|cancel|resol|settl|terminat", loosely(column))
    return found[0][:4] if found else None


def is_entry(column: str) -> bool:
    """Whether it is the time at which a row was written down, which may be long after what it tells of."""
    return bool(re.search(r"enter|record|creat|store|logged|posted|insert|report", loosely(column)))


def event_of(time_column: str) -> str:
    """`discharge` for `discharge_date`. Columns that have it in their names are filled in at that time."""
    spaced = " ".join(word for word in words(time_column) if word not in ("at", "on", "of"))
    return re.sub(rf"^{_TIME_WORDS} |{_TIME_WORDS}$", "", spaced).replace(" ", "")
