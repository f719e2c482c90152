# Later entries win. Every key and its default is in docs/reference.md; these files hold what differs.
defaults:
  - _self_
  # The default is auto, which starts from these files and is FedStar where it cannot probe.
  - strategy: fedstar
  - dataset: banks
  - optional tuned: ${dataset}/${strategy}
  - model: null
  - task: null
  # This follows from task.name and dataset.kind.
  - task/data: null
  - privacy: "off"
  - optional privacy/tuned: ${privacy}/${strategy}
  - optional privacy/data: ${privacy}/${dataset}
  # These follow from across.sums, privacy.aggregation, privacy.unit, dataset.kind and model.name.
  - privacy/across: null
  - privacy/masks: null
  - privacy/split: null
  - privacy/unit: null
  - privacy/transaction: null
  - privacy/links: null
  - privacy/link_unit: null
  - privacy/model: null
  - runtime: inprocess
  - experiment: null
