"""`colonnade rules`."""

from pathlib import Path
from typing import Annotated

import typer

from colonnade.service.cli.dry_run import dry_run
from colonnade.service.cli.errors import note, printable, user_errors
from colonnade.service.cli.remote import DEFAULT_URL, ApiKey, Url

app = typer.Typer(help="Check, try out and reload the rules file.", no_args_is_help=True)

RulesFile = Annotated[Path, typer.Argument(help="A rules file, in YAML.")]


@app.command()
@user_errors()
def check(
    file: RulesFile,
    series: Annotated[
        str | None, typer.Option(help='Also show what becomes of a series, as up{job="api"}.')
    ] = None,
) -> None:
    """Find faults in a rules file. Needs no server."""
    from colonnade.service.alerting.rules import Rules
    from colonnade.service.inputs.histograms.routing import route_bucket
    from colonnade.service.inputs.prometheus.labelled import MEMBER, labels_in
    from colonnade.service.types.labels import parse_series, stream_id

    rules = Rules.load(file)
    queries = f", queries: {len(rules.queries)}" if rules.queries else ""
    note(f"{file} is valid (rules: {len(rules.rules)}, receivers: {len(rules.notify)}{queries})")
    if series is None:
        return
    if bucket := route_bucket(rules, labels := parse_series(series)):
        for key in (bucket.target.count_key, *(key for _, key in bucket.target.quantiles)):
            own = {name: text for name, text in labels_in(key).items() if name != MEMBER}
            print(printable(f"stream: {stream_id(own)}"))
        return
    if (route := rules.route(labels)) is None:
        print("keep: False")
        return
    for name, value in (vars(route) | vars(rules.policy(route.stream))).items():
        if value not in (None, {}, ()):
            print(printable(f"{name}: {value}{'s' if name.endswith('_after') else ''}"))


app.command()(dry_run)


@app.command()
@user_errors()
def reload(url: Url = DEFAULT_URL, api_key: ApiKey = None) -> None:
    """Have a running server read its rules file again."""
    from colonnade.service.client.client import Client
    from colonnade.service.client.connection import ServiceError

    with user_errors(ServiceError), Client(url, api_key, timeout=3600, retry_for=3) as client:
        applied = client.request("POST", "/v1/rules/reload").json()
    note(f"reloaded; streams with new settings: {applied['changed_streams']:,}")
    if applied["fixed_settings"]:
        note(f"only new streams take on: {', '.join(applied['fixed_settings'])}")
