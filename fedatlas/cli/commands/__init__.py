"""One module per `fedatlas` subcommand, each with `register(subparsers)`. None imports torch at the top."""
