from fedatlas.targets.amounts import *  # noqa: F403
