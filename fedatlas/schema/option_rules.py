"""Which options of `fedatlas init` go together, and with an agreed schema."""

from fedatlas.data.tables.schema import Schema
from fedatlas.errors import ConfigError
from fedatlas.io.spelling import fold
from fedatlas.schema.log_draft import label_delay
from fedatlas.schema.money import read_rates
from fedatlas.schema.options import DatabaseOptions, GraphOptions, InitOptions, LogOptions, TypedGraphOptions, flag_of
from fedatlas.settings.dataset import Target as LabelTask


def refuse_contradictions(asked: InitOptions, agreed: Schema | None) -> None:
    if not (asked.nodes or asked.edges or asked.tables):
        raise ConfigError("Name the site's tables: --tables, or else --nodes, --edges or both.")
    _refuse_other_form(asked, agreed)
    if bool(asked.nodes) != bool(asked.id):
        raise ConfigError("--nodes and --id go together: the node table, and its column of ids.")
    if not asked.nodes and (asked.graph or asked.label_time):
        raise ConfigError("--graph and --label-time name columns of the node table, so they need --nodes.")
    if asked.edges and not (asked.source and asked.target):
        raise ConfigError("--edges needs --source and --target: the columns that hold an edge's two ends.")
    if not asked.edges and (asked.source or asked.target or asked.edge_time):
        raise ConfigError("--source, --target and --edge-time need --edges.")
    for key in ("source_type", "target_type", "own", "own_end", "amount", "currency", "rates"):
        if getattr(asked, key) and not asked.edges:
            raise ConfigError(f"{flag_of(key)} needs --edges.")
    if asked.own and asked.nodes:
        raise ConfigError("The node table already says which accounts are the site's own: leave --own out.")
    if asked.own and max(len(asked.source), len(asked.target)) < 2:
        raise ConfigError("--own names a bank, so it needs ids in parts: --source BANK --source ACCOUNT, and so on.")
    if not asked.label and (asked.agreed_schema is None or asked.positive or asked.label_time):
        raise ConfigError("--label is needed, unless the files are only to be scored under an agreed --schema.")
    if asked.graph and (asked.label_time or asked.edge_time):
        raise ConfigError("Whole graphs are not placed in time, so --graph takes no --label-time or --edge-time.")
    for option, columns in (("id", asked.id), ("source", asked.source), ("target", asked.target)):
        if set(asked.label) & set(columns):
            raise ConfigError(f"--label and --{option} name the same column.")
    if asked.rename and not asked.agreed_schema:
        raise ConfigError("--rename matches columns to an agreed schema, so it needs --schema.")
    if asked.labels and not asked.label:
        raise ConfigError("--labels needs --label: the column of that file that holds the label.")
    if (asked.labels_id or asked.unlisted is not None) and not asked.labels:
        raise ConfigError("--labels-id and --unlisted are about a file of labels, so they need --labels.")
    if asked.unlabelled and not asked.label:
        raise ConfigError("--unlabelled names a value of the label, so it needs --label.")
    _refuse_unfit_label(asked, agreed.label.task if agreed else asked.label_task)
    if asked.tables:
        return
    _refuse_unfit_types(asked, agreed)
    if agreed:
        _refuse_disagreement(asked, agreed)
    if (agreed.predict if agreed else asked.predict) == "edges":
        _refuse_incomplete_log(asked)
    elif asked.label_delay is not None:
        raise ConfigError("--label-delay is for --predict edges. For nodes, --label-time says when a label was known.")
    elif asked.labels and not asked.nodes:
        raise ConfigError("With no node table, a file of the nodes' labels is one: give it as --nodes, with --id.")


def _refuse_other_form(asked: InitOptions, agreed: Schema | None) -> None:
    """A database has its own options, and none of those for nodes and edges."""
    others = (GraphOptions, LogOptions, TypedGraphOptions) if asked.tables else (DatabaseOptions,)
    for flag in map(flag_of, asked.stated(*others)):
        raise ConfigError(f"{flag} does not go with --tables." if asked.tables else f"{flag} needs --tables.")
    if agreed and bool(agreed.database) != bool(asked.tables):
        raise ConfigError(f"The agreed schema is for {'--tables' if agreed.database else '--nodes and --edges'}.")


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
    if task != "classification" and (asked.positive or asked.predict == "edges" or not (asked.nodes or asked.tables)):
        raise ConfigError(f"--task {task} is for a label of nodes or of whole graphs, and takes no --positive.")


def _refuse_unfit_types(asked: InitOptions, agreed: Schema | None) -> None:
    for option, one, several, column in (
        ("nodes", asked.node_file, asked.node_tables, asked.node_type),
        ("edges", asked.edge_file, asked.edge_tables, asked.edge_type),
    ):
        if several and (one or column):
            raise ConfigError(f"Give --{option} once, with --{option[:-1]}-type, or each time as NAME=FILE.")
        if column and not one:
            raise ConfigError(f"--{option[:-1]}-type names a column of --{option}, which is not given.")
        if len(set(map(fold, several))) < len(several):
            raise ConfigError(f"--{option} has one name twice.")
    if (asked.codes or asked.ends) and not asked.has_node_types:
        raise ConfigError("--codes and --ends name types of node, so they need --node-type, or --nodes TYPE=FILE.")
    for relation, ends in asked.ends.items():
        if not all(ends.partition(":")):
            raise ConfigError(f"--ends {relation}={ends}: write the two types as SOURCE:TARGET.")
    if asked.has_node_types and bool(asked.source_type) != bool(asked.target_type):
        raise ConfigError("In a typed graph, --source-type and --target-type go together.")
    if (asked.entity or asked.encode) and not asked.nodes:
        raise ConfigError("--entity and --encode name columns of the nodes, so they need --nodes.")
    is_typed = asked.has_node_types or asked.edge_type or asked.edge_tables
    if (is_typed or asked.entity) and (asked.graph or (agreed.predict if agreed else asked.predict) == "edges"):
        raise ConfigError("Types, relations and --entity are for one graph whose nodes are scored.")
    if asked.encode and (agreed.predict if agreed else asked.predict) == "edges":
        raise ConfigError("--encode is for nodes and whole graphs, and not for a log.")


def _refuse_incomplete_log(asked: InitOptions) -> None:
    if not (asked.edges and asked.edge_time):
        raise ConfigError("Predicting edges needs --edges and --edge-time: each is scored by what came before it.")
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
    if asked.directed is not None:
        raise ConfigError("The agreed schema already says whether edges are directed.")
    edges, time = agreed.edges, agreed.edges.time
    pairs: dict[str, tuple[object, object]] = {
        "predict": (asked.predict, agreed.predict),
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
