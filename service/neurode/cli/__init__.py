"""The `neurode` command. Commands import lazily, so that --help starts quickly."""

import typer

from neurode.cli import (
    calibration,
    datasets,
    decisions,
    jobs,
    keys,
    models,
    monitoring,
    predicting,
    pruning,
    review,
    server,
    simulation,
    training,
)

app = typer.Typer(
    help="Train, version and serve small neural networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (
    training,
    pruning,
    predicting,
    calibration,
    simulation,
    decisions,
    models,
    monitoring,
    review,
    server,
):
    app.add_typer(group.commands)
app.add_typer(datasets.commands, name="datasets")
app.add_typer(jobs.commands, name="jobs")
app.add_typer(keys.commands, name="keys")
