"""The column names that say what a column is for."""

import re
from collections.abc import Callable, Sequence

# In English, German, French, Spanish, Portuguese, Italian and Dutch.
_CALENDAR = {
    "year": "year|yr|yyyy|yy|fy|jahr|ann[ée]e|an|a[ñn]o|anno|jaar",
    "quarter": "quarter|qtr|q|quartal|trimestre|kwartaal",
    "month": "month|mon|mo|mm|monat|mois|m[eê]s|mese|maand",
    "week": "week|wk|ww|cw|kw|woche|semaine|semana|settimana",
    "day": "day|dd|da|dy|doy|tag|jour|d[ií]a|giorno|dag",
    "hour": "hour|hr|hh|stunde|heure|hora|ora|uur",
    "minute": "minute|min|mm|mn|minuto|minuut",
    "second": "second|sec|ss|sekunde|seconde|segundo",
}
_BEFORE = r"(?:(?:iso|calendar|kalender|fiscal|financial|order|report|reporting|time) ?)?"
_AFTER = r"(?: ?(?:no|nr|num|number|nummer|name|id|key|of (?:the )?(?:year|month|day)))?"
_ANY_PERIOD = "date|datum|fecha|p[eé]r[ií]od[eo]?|zeitraum"


def plain(name: str) -> str:
    """`TimeStamp (UTC)` and `time_stamp_utc` both give `time stamp utc`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.sub(r"[\W_]+", " ", spaced).strip().casefold()


def respelt(found: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Columns are matched in any case, but the detector knows a field by its exact name."""
    exact = set(found) & set(wanted)
    spelling = {plain(name): name for name in wanted if name not in exact}
    return [n if n in exact or not spelling else spelling.pop(plain(n), n) for n in found]


def _like(pattern: str) -> Callable[[str], bool]:
    whole = re.compile(pattern).fullmatch
    return lambda name: bool(whole(plain(name)))


_STREAM = (
    r"(stream|series|metric|kpi|host|server|node|instance|sensor|device|machine|service"
    r"|pod|unique|item|entity|meter|station|ticker|symbol)( ?(id|name))?"
    r"|name|id|measurement|variable"
)

is_time = _like(
    r"(.* )?(time ?stamp|date ?time|date|time|epoch|zeit(stempel|punkt)?|datum|fecha)"
    r"( (utc|gmt|local|s|ms|us|ns|sec|seconds|millis|unix|epoch|iso))*"
    r"|(.* )?ts|ds|t|dt|unix ?time|.+ at|uhrzeit|heure|hora|horodatage"
)
# Unlike `time`, which may be a duration.
is_surely_time = _like(r"time ?stamp|date ?time|date|ts|ds|epoch")
# If it holds epoch times that run one way.
may_be_time = _like(r".*(clock|time|stamp|date|when|created|updated|changed|seen|start).*|end|x")
is_value = _like("value")
is_label = _like(r"(.* )?labels?|ground ?truth|anomaly score|raw score")
# A label unless it holds fractions, as a temperature anomaly does.
is_verdict = _like(r"(.* )?(anomaly|anomalous|outlier)( flag)?")
# A label if it holds only 0 and 1.
is_flag = _like(r"class|target|attack|fault|failure|incident|alert|change ?point|y true|is .+")
is_row_number = _like(
    r"|unnamed \d+|index|idx|id|row|no|nr|n|i|step|row (id|number)|index level \d+"
)
# A position in the series, if it moves by even steps.
is_elapsed = _like(
    r"(nth |elapsed )?(second|sec|minute|hour|day|week|month|quarter|period|time)s?( .+)?"
    r"|elapsed( .+)?|record|rn|sample|seq(uence)?|frame|tick|iteration|cycle|obs(ervation)?"
)
is_declared = _like("stream")  # It alone names the streams.
is_stream = _like(_STREAM)
# If it holds a few numbers that take turns.
may_be_stream = _like(
    rf"{_STREAM}|(.* )?(index|idx|id|no|nr|gpu|cpu|core|channel|ch|port|unit|probe|slot|rank)"
)


# Of a member that names the series beside it.
is_title = _like(rf"{_STREAM}|(.* )?labels?|scope|target|legend|title|alias|key|facet")
is_points = _like(r"(data ?)?points|(value|time|timestamp)s?|data")
is_start = _like(r"(point )?(start|from|begin)( ?(time|date|timestamp|ts|ms))?")
is_end = _like(r"(.* )?(end|stop)( ?(time.*|date|ts|ms))?|to|until")
is_step = _like(r"(point |time )?(step|interval|resolution|granularity|period)( m?s| sec(onds)?)?")
_DATE_WORDS = "|".join([*list(_CALENDAR.values())[:5], _ANY_PERIOD, "ym"])
is_period = _like(rf"(?:{_BEFORE}(?:{_DATE_WORDS}) ?){{1,3}}{_AFTER}")
is_part = _like(f"{_BEFORE}(?:{'|'.join(list(_CALENDAR.values())[:4])}){_AFTER}")
_PARTS = {part: _like(f"{_BEFORE}(?:{words}){_AFTER}") for part, words in _CALENDAR.items()}


def calendar_parts(name: str) -> list[str]:
    """What the heading may stand for. A column called Date may hold only years, or only days."""
    if re.fullmatch(f"{_BEFORE}(?:{_ANY_PERIOD})", plain(name)):
        return ["year", "day"] if "dat" in plain(name) else ["year"]
    return [part for part, fits in _PARTS.items() if fits(name)]


def mentions(name: str, part: str) -> bool:
    """As `YearWeek` does the week."""
    return is_period(name) and bool(re.search(_CALENDAR[part], plain(name)))


def is_known(name: str) -> bool:
    return any(test(name) for test in (is_declared, is_time, is_value, is_label, is_verdict))
