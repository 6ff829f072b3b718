"""`colonnade score --ray`: Parquet in, and a folder of Parquet out."""

from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from colonnade.service.cli.errors import fail, note, user_errors
from colonnade.service.files import names
from colonnade.service.files.read_options import ReadError, ReadOptions, counted, quoted

_APPLYING = (
    "time_column",
    "value_columns",
    "stream_columns",
    "categories",
    "time_zone",
    "time_unit",
)


@user_errors(ImportError)
def score_on_ray(
    address: str,
    inputs: list[str],
    output: str | None,
    state: str | None,
    options: ReadOptions,
    settings: dict[str, Any],
    device: str,
) -> None:
    from colonnade.service.tables.cluster import connected
    from colonnade.service.tables.dataset import score_dataset
    from colonnade.service.tables.state import State

    if output is None:
        fail("--ray needs --output, a folder for the Parquet files of results", 2)
    for option in fields(options):
        if option.name not in _APPLYING and getattr(options, option.name) != option.default:
            fail(f"--{option.name.replace('_', '-')} does not go with --ray", 2)
    _check_unused(output)
    zone = State(state).settings(None, dict(settings))[0].time_zone if state else options.time_zone
    with connected(address) as ray:
        try:
            dataset = ray.data.read_parquet(list(map(_located, inputs)), file_extensions=None)
            if (schema := dataset.schema()) is None:
                fail("there is no Parquet data")
            types = {field.name: field.type for field in schema.base_schema}
            stream, time, values = find_columns(types, options)
            note(f"time from {time!r}; values from {values}; streams from {stream or 'no column'}")
            if convert := with_zoned_times(time, types[time], zone, options.time_unit):
                dataset = dataset.map_batches(convert, batch_size=None, batch_format="pyarrow")
            value = values[0] if len(values) == 1 and not settings.get("categories") else values
            scored = score_dataset(
                dataset, stream, time, value, state=state, device=device, **settings
            )
            scored.write_parquet(_located(output), compression="zstd")
            _summarize(ray, scored)
        except ray.exceptions.RayError as error:
            fail(f"Ray failed: {str(error).strip().splitlines()[-1]}")
    note(f"wrote {output}")


def _located(path: str) -> str:
    """Tasks do not run in this folder."""
    return path if "://" in path else str(Path(path).absolute())


def _check_unused(output: str) -> None:
    """Ray would add its files to those of an earlier run, and every row would be there twice."""
    from pyarrow import fs

    from colonnade.service.tables.state import open_location

    files, path = open_location(output)
    kind = files.get_file_info(path).type
    if kind == fs.FileType.File or files.get_file_info(fs.FileSelector(path, allow_not_found=True)):
        fail(f"--output must be a new or empty folder, unlike {output}")


def find_columns(types: dict[str, Any], options: ReadOptions) -> tuple[list[str], str, list[str]]:
    """By names and types alone, since no part of a large dataset is sure to be like the rest."""
    import pyarrow as pa

    def named(name: str, option: str) -> str:
        found = [each for each in types if each == name] or names.respelt([name], list(types))
        if found[0] not in types:
            listed = ", ".join(map(quoted, types))
            raise ReadError(f"there is no column {quoted(name)} among {listed}", option, "NAME")
        return found[0]

    def is_number(kind: Any) -> bool:
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        return any(test(kind) for test in tests)

    values = [named(name, "value_column") for name in options.value_columns or ()]
    free = [name for name in types if name not in (*values, *options.categories)]
    times = [name for name in free if str(types[name]).startswith(("timestamp", "date"))]
    times = times or [name for name in free if names.is_time(name)]
    if options.time_column:
        times = [named(options.time_column, "time_column")]
    if len(times) != 1:
        raise ReadError(
            "it is unclear which column holds the times", "time_column", *times or ["NAME"]
        )
    free = [n for n in free if n not in times and (names.is_declared(n) or not names.is_known(n))]
    if options.stream_columns is not None:
        streams = [named(n, "stream_column") for n in options.stream_columns if n != "none"]
    else:
        whole = [name for name in free if pa.types.is_integer(types[name])]
        maybe = [
            n for n in free if not is_number(types[n]) or (n in whole and names.may_be_stream(n))
        ]
        streams = [
            name for name in maybe if names.is_stream(name) and not names.is_row_number(name)
        ]
        if maybe != streams and not any(map(names.is_declared, streams)):
            problem = "it is unclear which columns name the streams"
            raise ReadError(problem, "stream_column", *maybe, "none")
        streams = list(filter(names.is_declared, streams)) or streams
    numbers = [name for name in free if is_number(types[name]) and name not in streams]
    measured = [n for n in numbers if not (names.is_flag(n) or names.is_row_number(n))]
    if not (values := values or list(filter(names.is_value, types)) or measured):
        raise ReadError("no column holds numbers", "value_column", "NAME")
    return streams, times[0], values


def with_zoned_times(
    time: str, kind: Any, zone: str, unit: str | None
) -> Callable[[Any], Any] | None:
    """What converts a block, unless its times are epoch seconds, name a zone or are in UTC."""
    import pyarrow as pa
    import pyarrow.compute as pc

    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if unit not in (None, "s") and (unit == "days" or not pa.types.is_integer(kind)):
        fail(f"with --ray, --time-unit is ms, us or ns, of whole numbers; {time!r} holds {kind}")
    if unit in (None, "s") and (zone == "UTC" or is_number or getattr(kind, "tz", None)):
        return None
    if not (is_number or pa.types.is_temporal(kind)):
        fail(f"with --ray and a time zone, {time!r} must hold timestamps, not text")

    def convert(block: pa.Table) -> pa.Table:
        if is_number:
            times = block[time].cast(pa.int64()).cast(pa.timestamp(unit, "UTC"))
        else:
            local = block[time].cast(pa.timestamp("us"), safe=False)
            times = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
        return block.set_column(block.column_names.index(time), time, times)

    return convert


def _summarize(ray: Any, scored: Any) -> None:
    def count(block: Any) -> Counter[str]:
        if not len(block):
            return Counter()
        statuses = {
            row["values"]: row["counts"] for row in block["status"].value_counts().to_pylist()
        }
        return Counter(statuses | {"alerts": int(block["is_anomaly"].to_numpy().sum())})

    parts = ray.get(list(map(ray.remote(count).remote, scored.to_arrow_refs())))
    counts: Counter[str] = sum(parts, Counter())
    gaps = f" ({counts['missing']:,} missing)" if counts["missing"] else ""
    note(f"{counted(counts['alerts'], 'alert')} in {counted(scored.count(), 'row')}{gaps}")
    if old := counts["duplicate"] + counts["out_of_order"]:
        note(f"{counted(old, 'row')} not scored, since an earlier run had passed their times")
