"""Which options of `fedatlas init` go together, and with an agreed schema."""

from fedatlas.drafting.graph.edges import label_delay
from fedatlas.errors import ConfigError
from fedatlas.io.spelling import fold
from fedatlas.schema.definition import Schema
from fedatlas.schema.money import read_rates
from fedatlas.schema.options import DatabaseOptions, GraphOptions, InitOptions, LogOptions, TypedGraphOptions, flag_of
from fedatlas.settings.dataset import Target as LabelTask

#: By option: those that need it.
_NEEDED_BY = {
    "nodes": ("id", "graph", "label_time", "node_type", "entity", "encode"),
    "id": ("nodes",),
    "edges": ("source", "target", "edge_time", "edge_type", "ends", *LogOptions.model_fields.keys() - {"predict"}),
    "source": ("edges",),
    "target": ("edges",),
    "label": ("positive", "unlabelled", "unlisted", "label_time", "labels"),
    "labels": ("labels_id",),
    "label_time": ("as_of_examples",),
    "edge_time": ("as_of_examples",),
    "agreed_schema": ("rename",),
}


def refuse_contradictions(asked: InitOptions, agreed: Schema | None) -> None:
    if not (asked.nodes or asked.edges or asked.tables):
        raise ConfigError("Name the site's tables: --tables, or else --nodes, --edges or both.")
    for name in asked.stated(*((GraphOptions, LogOptions, TypedGraphOptions) if asked.tables else [DatabaseOptions])):
        raise ConfigError(f"{flag_of(name)} {'does not go with' if asked.tables else 'needs'} --tables.")
    if agreed and bool(agreed.database) != bool(asked.tables):
        raise ConfigError(f"The agreed schema is for {'--tables' if agreed.database else '--nodes and --edges'}.")
    if not (asked.label or agreed):
        raise ConfigError("--label is needed, unless the files are only to be scored under an agreed --schema.")
    given = asked.stated(InitOptions).keys()
    for needed in (one for one in _NEEDED_BY if one not in given and not (asked.tables and one in ("nodes", "label"))):
        for name in sorted(given & set(_NEEDED_BY[needed])):
            field = InitOptions.model_fields[needed]
            raise ConfigError(f"{flag_of(name)} needs {flag_of(field.alias or needed)} ({field.description}).")
    _refuse_unfit_label(asked, agreed.label.task if agreed else asked.label_task)
    if asked.tables:
        return
    is_log = (agreed.predict if agreed else asked.predict) == "edges"
    _refuse_unfit_graph(asked, is_log=is_log)
    if agreed:
        _refuse_disagreement(asked, agreed)
    if is_log:
        _refuse_incomplete_log(asked)
    elif asked.label_delay is not None:
        raise ConfigError("--label-delay is for --predict edges. For nodes, --label-time says when a label was known.")
    elif asked.labels and not asked.nodes:
        raise ConfigError("With no node table, a file of the nodes' labels is one: give it as --nodes, with --id.")


def _refuse_unfit_label(asked: InitOptions, task: LabelTask) -> None:
    ways = bool(asked.label[1:]) + bool(asked.label_separator)
    if asked.label and ways != (task == "multilabel"):
        raise ConfigError(
            "Several labels come from a repeated --label, or from one column with --label-separator. "
            + ("Give one of the two." if task == "multilabel" else f"The task {task} has one label.")
        )
    if len({fold(name) for name in asked.label}) < len(asked.label):
        raise ConfigError("--label names one column twice.")
    if asked.label_scale and task != "regression":
        raise ConfigError("--label-scale is for --task regression.")
    if task != "survival" and (asked.duration or asked.event or asked.horizon):
        raise ConfigError("--duration, --event and --horizon are for --task survival.")
    if task == "survival" and not (asked.duration or asked.agreed_schema):
        raise ConfigError("--task survival needs --duration: the column with each row's time until its event or end.")
    if asked.horizon and asked.agreed_schema:
        raise ConfigError("The agreed schema already has its grid of times: leave --horizon out.")
    if task == "survival" and asked.positive:
        raise ConfigError("--task survival takes no --positive. Name the values that are events with --event.")
    if asked.duration and fold(asked.duration) in map(fold, asked.label):
        raise ConfigError("--label says whether the event was seen, and --duration when. Give two columns.")
    if task != "classification" and (asked.positive or asked.predict == "edges" or not (asked.nodes or asked.tables)):
        raise ConfigError(f"--task {task} is for a label of nodes or of whole graphs, and takes no --positive.")


def _refuse_unfit_graph(asked: InitOptions, *, is_log: bool) -> None:
    if asked.own and asked.nodes:
        raise ConfigError("The node table already says which accounts are the site's own: leave --own out.")
    if asked.own and max(len(asked.source), len(asked.target)) < 2:
        raise ConfigError("--own names a bank, so it needs ids in parts: --source BANK --source ACCOUNT, and so on.")
    if asked.graph and (asked.label_time or asked.edge_time):
        raise ConfigError("Whole graphs are not placed in time, so --graph takes no --label-time or --edge-time.")
    if set(asked.label) & {*asked.id, *asked.source, *asked.target}:
        raise ConfigError("--label names a column of --id, --source or --target.")
    for kind, files in (("node", asked.node_tables), ("edge", asked.edge_tables)):
        if files and getattr(asked, f"{kind}_type"):
            raise ConfigError(f"Give --{kind}s once, with --{kind}-type, or each time as NAME=FILE.")
        if len(set(map(fold, files))) < len(files):
            raise ConfigError(f"--{kind}s has one name twice.")
    if (asked.codes or asked.ends) and not asked.has_node_types:
        raise ConfigError("--codes and --ends name types of node, so they need --node-type, or --nodes TYPE=FILE.")
    for relation in (relation for relation, ends in asked.ends.items() if not all(ends.partition(":"))):
        raise ConfigError(f"--ends {relation}={asked.ends[relation]}: write the two types as SOURCE:TARGET.")
    if asked.has_node_types and bool(asked.source_type) != bool(asked.target_type):
        raise ConfigError("In a typed graph, --source-type and --target-type go together.")
    if (asked.has_node_types or asked.edge_type or asked.edge_tables or asked.entity) and (asked.graph or is_log):
        raise ConfigError("Types, relations and --entity are for one graph whose nodes are scored.")
    if asked.unlisted is not None and asked.has_node_types and not asked.labels:
        raise ConfigError("In a typed graph, --unlisted needs --labels, since nodes of other types are blank too.")
    if asked.encode and is_log:
        raise ConfigError("--encode is for nodes and whole graphs, and not for a log.")


def _refuse_incomplete_log(asked: InitOptions) -> None:
    if not (asked.edges and asked.edge_time):
        raise ConfigError(
            "Predicting edges needs --edges, and for a log --edge-time: each is scored by what came before it. Edges "
            "with no times take none of a log's options, such as --label-delay."
        )
    if asked.label_time or asked.graph or asked.directed is False:
        raise ConfigError("Predicting edges takes no --label-time, --graph or --no-directed.")
    if asked.labels and not asked.labels_id:
        raise ConfigError("Labels of edges need --labels-id: a column of both files that tells the edges apart.")
    if asked.label_delay is None and not asked.agreed_schema:
        raise ConfigError(
            "--predict edges needs --label-delay: how long after a transaction its label is known, such as 7d, "
            "a number of steps, or 0. Too short a delay flatters every score."
        )


def _refuse_disagreement(asked: InitOptions, agreed: Schema) -> None:
    """A site may repeat the first site's command, so an option that says what the schema says is fine."""
    if asked.directed not in (None, agreed.edges.directed):
        raise ConfigError("The agreed schema already says whether edges are directed.")
    edges, time = agreed.edges, agreed.edges.time
    pairs: dict[str, tuple[object, object]] = {
        "predict": (asked.predict, agreed.predict),
        "as-of-examples": (asked.as_of_examples, agreed.as_of_examples is not False),
        "source-type": (asked.source_type and fold(asked.source_type), fold(edges.source_type or "account")),
        "target-type": (asked.target_type and fold(asked.target_type), fold(edges.target_type or "account")),
        "amount": (asked.amount and fold(asked.rename.get(asked.amount, asked.amount)), fold(edges.amount or "")),
        "rates": (asked.rates and read_rates(asked.rates), edges.rates),
    }
    if agreed.types:  # there they say how this site's ids are read
        del pairs["source-type"], pairs["target-type"]
    pairs["task"], pairs["label-scale"] = (asked.task, agreed.label.task), (asked.label_scale, agreed.label.scale)
    codes = sorted(kind.name for kind in agreed.types if kind.codes)
    pairs["codes"] = sorted(asked.code_lists) or None, codes
    if time and asked.label_delay is not None:
        pairs["label-delay"] = round(label_delay(asked.label_delay, time.type), 9), round(time.label_delay, 9)
    for option, (given, stated) in pairs.items():
        if given is not None and given != stated:
            raise ConfigError(f"--{option} differs from the agreed schema, which has {stated or 'none'}. Leave it out.")
