"""Kits that hold generated banks, mapped to one schema, with their policies written and their rosters pinned."""

from collections.abc import Sequence
from pathlib import Path

from fedatlas.datasets.generated.banks import MAPPING, bank_files, generate_bank
from fedatlas.deploy.compose import DEMO_HOST, DEMO_PORT, DEMO_SITES
from fedatlas.deploy.kits import Server, provision
from fedatlas.deploy.policies import confirm_columns, write_policy
from fedatlas.drafting.init import init_site
from fedatlas.privacy.identity import make_identity, pin_roster
from fedatlas.schema.options import InitOptions
from fedatlas.server_app.lifecycle.run_folder import refuse_taken
from fedatlas.settings.tables import SCHEMA_FILE, BanksSettings, TablesSettings
from fedatlas.storage.files import write_new

_DEMO_SERVER = Server(DEMO_HOST, DEMO_PORT)


def provision_demo(
    out: Path, server: Server = _DEMO_SERVER, names: Sequence[str] = DEMO_SITES, accounts: int = 3000
) -> list[Path]:
    refuse_taken(out)
    written, schema = provision(out, server, dict.fromkeys(names)), None
    for index, name in enumerate(names):
        kit = out / "sites" / name
        fill_with_generated_bank(kit, index, BanksSettings(accounts=accounts), schema)
        schema = schema or kit / "site" / SCHEMA_FILE
    publics = [make_identity(out / "sites" / name / "site", name) for name in names]
    for name, public in zip(names, publics, strict=True):
        pin_roster(public.parent, name, publics)
    return written


def fill_with_generated_bank(kit: Path, index: int, banks: BanksSettings, schema: Path | None) -> None:
    for file, content in bank_files(generate_bank(banks, 0, index)).items():
        write_new(kit / "data" / file, content, secret=True)
    write_new(kit / "data" / "README.txt", "Generated data. No account or payment here is real.\n")
    nodes, edges = MAPPING.nodes, MAPPING.edges
    assert nodes and edges
    tables = InitOptions(
        nodes=kit / "data" / nodes.file,
        id=nodes.id,
        label=(str(nodes.label),),
        label_time=nodes.label_time,
        edges=kit / "data" / edges.file,
        source=edges.source,
        target=edges.target,
        edge_time=edges.time,
        agreed_schema=schema,
    )
    init_site(tables, kit / "site")
    size = round(banks.accounts * TablesSettings.model_fields["train_share"].default)
    write_policy(kit / "site", size, kit.name)
    confirm_columns(kit / "site")  # the generator computes none of them from payments
