"""The one-page guide in each kit."""

from importlib.metadata import version

from fedatlas.deploy.compose import CONNECTION

_AS_OWNER = """echo "FEDATLAS_USER=$(id -u):$(id -g)" > .env    # as the owner of this folder, who is not root"""
_PRIVACY = "privacy=dp privacy.aggregation=secure"
_TRUST = """The server sees only the sum of the updates, and each site adds a share of the noise.
So ε holds if at most half of the sites side with the coordinator. The policy also limits the ε for the case that all
the others do. `fedatlas privacy plan` prints both, and says what the unit of privacy covers."""


def coordinator_guide(server: str) -> str:
    return f"""# FedAtlas coordinator

You need Docker and the image `fedatlas-coordinator:{version("fedatlas")}`. The sites must reach `{server}`.

## Start

```sh
{_AS_OWNER}
docker compose up -d
docker compose exec coordinator fedatlas status  # who is connected, the round, the budget left
```

## Sites

```sh
export FEDATLAS_OPERATOR="YOUR NAME"             # for the journal
at_kit() {{ docker compose run --rm --no-deps -e FEDATLAS_OPERATOR -v "$PWD:/kit:z" -w /kit admit fedatlas "$@"; }}
at_kit consortium approve . request.yaml --fingerprint "AS THE SITE READS IT OUT"
```

A site makes its request with `fedatlas site request`. Get the fingerprint by telephone, and not with the file. Send
`welcome.yaml` back, and read out the fingerprint that `approve` prints for it.

| To | Type, after `at_kit` |
| --- | --- |
| List the sites and their keys | `consortium list .` |
| Shut a site out for a while, let it back, or for good | `consortium suspend . NAME`, `readmit`, `remove` |
| Replace a site's lost key | `consortium approve . request.yaml --fingerprint "..." --replace` |
| Answer a site that was restored | `consortium record . NAME --out record.json` |
| Renew the certificate | `consortium csr .`, have it signed, `consortium renew . --certificate FILE` |
| Check the journal and every run | `audit .` |
| Back up, after each run and each of these changes | `backup . --out backups/DATE.backup` |

## Run

Try the settings in simulation first. `sites` is the number to wait for.

```sh
docker compose exec coordinator flwr run . {CONNECTION} --stream \\
  --run-config 'dataset="tables" overrides="sites=3 {_PRIVACY} output=runs/first"' \\
  --run-config "operator='$FEDATLAS_OPERATOR'"
```

{_TRUST} It needs three sites, and each must have pinned the others' keys.

The run's folder appears in `runs/`. Each site keeps its own model and report.

| To | Type, after `docker compose exec coordinator` |
| --- | --- |
| Go on after a crash or a restart | `fedatlas resume runs/first` |
| Give a new site a model from a finished run | `fedatlas join runs/first` |
| Print and check a run's audit record | `fedatlas audit runs/first` |

`backup` asks for a passphrase. Keep the file and the passphrase off this host. `fedatlas restore` makes the kit again.
"""


def site_guide(name: str, server: str) -> str:
    return f"""# FedAtlas site: {name}

You need Docker, the image `fedatlas-site:{version("fedatlas")}`, and an outward connection to `{server}`. No port is
opened here. The `site` container has your data and no network. The `relay` container has the network and no data.

## Prepare

1. `link/node.key` is this site's secret key. If you sent only its public half, copy it there. If the coordinator made
   it, delete it, and replace it as you would a lost one (below).
2. Put your tables in `data/`, and the agreed schema here, as `agreed-schema.yaml`.
3. Map your columns, and check the files:

```sh
{_AS_OWNER}
export FEDATLAS_OPERATOR="YOUR NAME"             # for the journal
at_site() {{ docker compose run --rm -e FEDATLAS_OPERATOR -v "$PWD:/kit:z" -w /kit site fedatlas "$@"; }}
at_site init --nodes data/accounts.csv --edges data/transactions.csv --schema agreed-schema.yaml \\
  --id ID_COLUMN --label LABEL_COLUMN --source FROM_COLUMN --target TO_COLUMN --out site
at_site check site
```

4. Write the policy, and start the ledger. Until then nothing trains. `--size` is your number of training examples. It
   is public, so round it. The policy allows the unit that your schema calls for, and stronger ones.

```sh
at_site privacy init site --size N
at_site privacy confirm site COLUMN ...          # with no names, all that `init` listed
at_site privacy plan site sites=3 {_PRIVACY}
```

Confirm only columns that were not computed from other rows: no running total, and no count of neighbours. Shared
training reads only the confirmed ones. Have your privacy officer read `site/policy/policy.yaml`, which the server
cannot change. Any job within its limits runs. To decide on each, add `approval: each_job`, and see
`at_site jobs list site`.

5. Make this site's signing key, and send `site/identity.pub` to the other sites.

```sh
at_site site identity site
```

6. Put theirs in `peers/`, and pin them. Compare each fingerprint with its owner by telephone, and not through the
   coordinator, who could invent a site.

```sh
at_site site pin site peers/*.pub
```

**What this policy trusts.** {_TRUST}
To trust no other site, remove `colluders` from the policy.

## Take part

```sh
docker compose up -d       # with a GPU, add: -f compose.yaml -f compose.cuda.yaml
at_site status site        # the round, and the budget left
docker compose logs site   # why a request was refused
```

## After a run

`site/runs/latest/` holds your model and `report.html`. They are as sensitive as your data.

```sh
at_site predict site/runs/latest site --out scores.csv
at_site audit site/runs/latest
at_site backup . --out backups/DATE.backup   # keys, ledger and models, under a passphrase; move it off this host
```

Never delete `site/ledger.jsonl`: it is the record of what has left.

| If | Type, after `at_site` |
| --- | --- |
| The key is lost | `site request .`; send `request.yaml`, and read out its fingerprint |
| The coordinator moves | `site accept . welcome.yaml --fingerprint "AS IT IS READ OUT"` |
| The kit was made again by `fedatlas restore` | `site reconcile . record.json`, with the coordinator's record |
"""
