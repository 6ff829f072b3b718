"""`colonnade rules`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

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


@app.command()
@user_errors()
def dry_run(
    file: RulesFile,
    last: Annotated[str | None, typer.Option(help="Count only this much history, as 24h.")] = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Count the alerts that stored history would have raised under these rules."""
    from colonnade.service.alerting.rules import Rules
    from colonnade.service.types.settings import duration_seconds

    rules = Rules.load(file).model_dump(mode="json", include={"rules"}, exclude_defaults=True)
    since = {"start": time.time() - duration_seconds(last)} if last else {}
    found = _post(url, api_key, "/v1/rules/dry-run", json=rules, params=since)
    print(f"{'before':>9} {'after':>9}  alerts in {found['points']:,} points")
    everything = f"all streams ({found['changed_streams']:,} of {found['streams']:,} change)"
    for row in [found | {"stream": everything}, *found["noisiest"]]:
        print(f"{row['alerts_before']:>9,} {row['alerts_after']:>9,}  {printable(row['stream'])}")
    if found["not_simulated"]:
        note(f"stored scores cannot show the effect of: {', '.join(found['not_simulated'])}")


@app.command()
@user_errors()
def reload(url: Url = DEFAULT_URL, api_key: ApiKey = None) -> None:
    """Have a running server read its rules file again."""
    applied = _post(url, api_key, "/v1/rules/reload")
    note(f"reloaded; streams with new settings: {applied['changed_streams']:,}")
    if applied["fixed_settings"]:
        note(f"only new streams take on: {', '.join(applied['fixed_settings'])}")


def _post(url: str, api_key: str | None, path: str, **arguments: Any) -> dict[str, Any]:
    from colonnade.service.client import Client, ServiceError

    with user_errors(ServiceError), Client(url, api_key, timeout=3600, retry_for=3) as client:
        return dict(client.request("POST", path, **arguments).json())
