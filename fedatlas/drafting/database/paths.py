"""The paths through a database that a draft reads, and the words for them and for their features."""

from fedatlas.schema.layout import Feature, Layout, LinkPath, Step

_LONGEST_PATH, _MOST_WIDENINGS, _MOST_EDGES, _MOST_LOOPS, _MOST_PATHS = 4, 2, 3, 2, 100


def paths_of(layout: Layout) -> list[LinkPath]:
    """The shortest come first, and those to an example's peers last."""
    paths: list[LinkPath] = [()]
    # A table of labels only points at the thing that is predicted, so its link comes on top.
    longest = _LONGEST_PATH + (len(layout.tables[layout.examples].columns) <= 2)
    for path in paths:
        for step in layout.steps_from(layout.end_of(path)) if len(paths) < _MOST_PATHS else ():
            longer = [*layout.steps(path), step]
            is_near = len(longer) <= longest and sum(one.to_many for one in longer) <= _MOST_WIDENINGS
            if (is_near or _is_short_in_a_graph(layout, longer)) and _leads_on(layout, path, step):
                paths.append((*path, step.name))
    return sorted(paths[:_MOST_PATHS], key=layout.reads_peers)


def route_of(layout: Layout, path: LinkPath, *, is_first: bool) -> str:
    """What tells this path from others to the same table. The first needs no words, unless a link has a twin."""
    words = []
    for step in layout.steps(path):
        has_twin = sum(link.target == step.link.target for link in layout.links_of(step.link.table)) > 1
        if step.link.is_loop and not step.to_many:
            words.append(step.link.column)
        else:
            words.append(f"{step.end} by {step.link.column}" if has_twin or step.link.is_loop else step.end)
    if words == [step.end for step in layout.steps(path)]:
        return "" if is_first else f" (via {', '.join(words[:-1] or words)})"
    return f" (via {', '.join(words)})"


def detail_of(layout: Layout, feature: Feature) -> str:
    """Such as `lowest in the last 90 days`. A plain cell has none."""
    if feature.calendar:
        return {"hour": "hour of the day", "weekday": "day of the week", "month": "month"}[feature.calendar]
    words = {"value": "", "count": "number", "least": "lowest", "greatest": "highest"}
    words["excess"] = "own excess over the mean"
    if layout.is_time(layout.end_of(feature.path), feature.column):
        since = "days since" if layout.time_type == "date" else "time since"
        words = {"value": since, "count": "number passed", "mean": f"mean {since}"}
        words |= {"least": f"{since} the first", "greatest": f"{since} the latest"}
    word = words.get(feature.aggregate, feature.aggregate)
    if feature.window is None:
        return word
    if layout.time_type == "offset":
        return f"{word} in the last {feature.window:g}"
    count, unit = (feature.window, "day") if feature.window >= 1 else (24 * feature.window, "hour")
    return f"{word} in the last {unit if count == 1 else f'{count:g} {unit}s'}"


def _is_short_in_a_graph(layout: Layout, steps: list[Step]) -> bool:
    """Whether it widens only into tables that join two others, and passes so few edges. Such a table's row is one."""

    def joins(name: str) -> bool:
        is_leaf = not any(step.to_many for step in layout.steps_from(name))
        return is_leaf and len(layout.links_up(name)) == 2 and not layout.tables[name].time

    edges = sum(not joins(step.start) for step in steps)
    return edges <= _MOST_EDGES and all(joins(step.end) for step in steps if step.to_many)


def _leads_on(layout: Layout, path: LinkPath, step: Step) -> bool:
    steps, longer = layout.steps(path), (*path, step.name)
    widenings = sum(one.to_many for one in steps)
    if layout.reads_other_examples(longer):
        return False
    # From another row of its own table a path goes on to yet another, or else to that row's own rows.
    loops = sum(one.link.is_loop for one in steps)
    if loops and not (loops < _MOST_LOOPS if step.link.is_loop else step.to_many and not widenings):
        return False
    if loops and not steps[-1].link.is_loop:
        return False
    if step.to_many:
        return not layout.tables[step.start].public
    # After a widening, do not go back to where it came from, or to what the example itself refers to.
    is_own_again = layout.is_own(longer) and layout.is_personal(step.end) and step.end in layout.paths_up()
    return not (widenings and (Step(step.link, to_many=True) == steps[-1] or is_own_again))
