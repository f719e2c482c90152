"""`fedatlas init`: make a site's folder from its tables."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from fedatlas.cli.flags import command
from fedatlas.schema.options import InitOptions


@command("init")
def init(
    *,
    out: Annotated[Path, "SITE_DIR", "gets schema.yaml and mapping.yaml"],
    force: Annotated[bool, "", "replace those two files if they exist"] = False,
    options: Annotated[Path | None, "FILE.yaml", "the options below, as in label_time: closed"] = None,
    kind: Annotated[Literal["triples", "interactions", "events"] | None, "", "if --edges are links to predict"] = None,
    **flags: Annotated[Any, InitOptions],
) -> None:
    """Draft a schema from a site's tables, or map them to an agreed one."""
    from fedatlas.drafting.description import describe, remarks
    from fedatlas.drafting.init import init_links, init_site
    from fedatlas.schema.document import read_yaml

    asked = InitOptions.given((read_yaml(options) if options else {}) | flags)
    if kind:
        links = init_links(asked, kind, out, overwrite=force)
        print(f"Wrote mapping.yaml and site.yaml in {out}.", *links.notes, sep="\n  ")
        print(*(f"warning: {one}" for one in links.warnings), f"Next: fedatlas check {shlex.quote(str(out))}", sep="\n")
        return
    site = init_site(asked, out, overwrite=force)
    print(f"Wrote schema.yaml and mapping.yaml in {out}.")
    for line in describe(site):
        print(f"  {line}")
    for line in remarks(site):
        print(line)
    errors = sum(fault.is_error for fault in site.faults)
    found = f"The files have {errors} error(s). Once they are mended" if errors else "Next"
    print(f"{found}: fedatlas check {shlex.quote(str(out))}")
