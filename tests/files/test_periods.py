"""Months, quarters and weeks, in one column or several, count from their first day."""

from datetime import date, timedelta

import pytest

from colonnade.service.files.read_options import ReadError
from support.tables import VALUES, read, workbook

MONTHS = [date(2021 + n // 12, n % 12 + 1, 1) for n in range(2, 62)]
QUARTERS = [date(2010 + n // 4, n % 4 * 3 + 1, 1) for n in range(1, 61)]
WEEKS = [date(2026, 3, 2) + timedelta(weeks=n) for n in range(60)]  # 2026 has a week 53.
DAYS = [date(2024, 12, 1) + timedelta(n) for n in range(60)]
YEARS = [date(1965 + n, 1, 1) for n in range(60)]
HALVES = [date(1990 + n // 2, n % 2 * 6 + 1, 1) for n in range(60)]


def cells(form, t):
    year, week, weekday = t.isocalendar()
    numbers = {"y": t.year, "m": t.month, "q": (t.month + 2) // 3, "h": (t.month + 5) // 6}
    return form.format(t=t, g=year, w=week, u=weekday, **numbers)


def table(heading, form, starts):
    rows = (f"{cells(form, t)};{v}\n" for t, v in zip(starts, VALUES, strict=True))
    return f"{heading};sales\n{''.join(rows)}"


def check(content, starts):
    found = read(content)
    assert ([time.date() for time in found.times], found.values) == (starts, VALUES)


FORMS = [
    *(("Month", form, MONTHS) for form in ("{t:%Y%m}", "{t:%m%Y}", "{t:%Y.%m}", "{y}-{m}")),
    *(("when", form, MONTHS) for form in ("{t:%Y%m}", "{t:%m.%Y}", "{t:%YM%m}", "{t:%Y %b}")),
    *(("when", form, MONTHS) for form in ("{t:%b '%y}", "{t:%B, %Y}", "{t:%m-%Y}", "{y}年{m}月")),
    ("Date", "{t:%Y%m}", MONTHS),
    ("Monat", "{t:%m.%Y}", MONTHS),
    ("Month", "{t:%Y%m}.0", MONTHS),
    *(("Month", form, MONTHS) for form in ("{t:%m/%y}", "{t:%m.%y}", "{t:%b %y}")),
    ("Week", "{t}/2027-12-31", WEEKS),
    ("Year;Month", "{y:,};{m:E}", MONTHS),
    ("Jahr;Monat", "{y};{m}", MONTHS),
    ("Mes;Año", "{t:%m};{y}", MONTHS),
    ("rok;měsíc", "{y};{m}", MONTHS),
    ("Year;Month", "{y}.0;{t:%B}", MONTHS),
    ("Year;Period", "{y};M{t:%m}", MONTHS),
    ("Year;Quarter;Month", "{y};Qtr{q};{t:%b}", MONTHS),
    ("exported;order_year;month_no", "2026-05-05;{y};{m}", MONTHS),
    ("Date;Year;Month;YearMonth", "{t};{y};{m};{t:%Y%m}", MONTHS),
    *(("when", form, QUARTERS) for form in ("{y}Q{q}", "Q{q}/{y}", "{q}Q{t:%y}", "T{q} {y}")),
    *(("when", form, QUARTERS) for form in ("{q}. Quartal {y}", "Q{q} '{t:%y}", "{y}{q}")),
    *(("Quarter", form, QUARTERS) for form in ("{y}-0{q}", "{y}.{q}", "{q}/{y}")),
    ("Year;Quarter", "{y};{q}", QUARTERS),
    ("Trimestre;Année", "T{q};{y}", QUARTERS),
    *(("when", form, WEEKS) for form in ("{g}-W{w:02}", "{g}W{w}", "KW {w}/{g}", "{g}{w:02}")),
    *(("when", form, WEEKS) for form in ("Week {w}, {g}", "{g}-{w:02}")),
    ("KW", "{w:02}.{g}", WEEKS),
    ("Year;Week", "{g};{w:02}", WEEKS),
    ("KW;Jahr", "{w};{g}", WEEKS),
    ("ISO year;Month;ISO week", "{g};{m};W{w}", WEEKS),
    ("when", "{g}-W{w:02}-{u}", DAYS),
    ("Year;Week;Day", "{g};{w};{u}", DAYS),
    ("Year;DOY", "{y};{t:%j}", DAYS),
    ("Tag;Monat;Jahr", "{t.day};{m};{y}", DAYS),
    ("Year;Month;Date", "{y};{m};{t.day}", DAYS),
    ("Month;Day", "{t:%Y-%m};{t.day}", DAYS),
    ("Day", "{t:%Y%m%d}", DAYS),
    ("when", "{y}-H{h}", HALVES),
    *((heading, "{y}", YEARS) for heading in ("Jahr", "date", "TIME_PERIOD", "rok")),
]


@pytest.mark.parametrize(("heading", "form", "starts"), FORMS, ids=lambda part: str(part)[:16])
def test_a_period_counts_from_its_start(heading, form, starts):
    check(table(heading, form, starts), starts)


def test_a_heading_tells_a_few_weeks_from_months():
    rows = "".join(f"2026-{n:02},{n}.5\n" for n in range(1, 9))
    assert read(f"Week,v\n{rows}").times[1].date() == date(2026, 1, 5)
    assert read(f"Month,v\n{rows}").times[1].date() == date(2026, 2, 1)


def test_a_month_with_a_point_says_nothing_of_the_decimal_mark():
    rows = (
        f"{t:%m.%Y};{f'{v:.2f}'.replace('.', ',')}\n" for t, v in zip(MONTHS, VALUES, strict=True)
    )
    check(f"Monat;Umsatz\n{''.join(rows)}", MONTHS)


@pytest.mark.parametrize("form", ["{t:%Y.%m}", "{t:%m.%Y}"])
def test_a_month_that_a_spreadsheet_took_for_a_number(form):
    rows = [(float(cells(form, t)), v) for t, v in zip(MONTHS, VALUES, strict=True)]
    check(workbook(Data=[("Month", "sales"), *rows]), MONTHS)


def test_a_pivot_table_with_subtotals():
    rows = ["Year,Month,sales"]
    for t, v in zip(MONTHS, VALUES, strict=True):
        rows += [f"{t.year if t.month == 1 or t == MONTHS[0] else ''},{t:%b},{v}"]
        rows += [f"{t.year} Total,,99"] * (t.month == 12)
    check("\n".join(rows), MONTHS)


@pytest.mark.parametrize("years_across", [False, True])
def test_a_calendar_is_one_stream(years_across):
    months = [date(2021 + n // 12, n % 12 + 1, 1) for n in range(60)]
    grid = [["Year", *(f"{t:%b}" for t in months[:12])]]
    grid += [[2021 + n, *VALUES[12 * n : 12 * n + 12]] for n in range(5)]
    if years_across:
        grid = list(zip(["Month", *grid[0][1:]], *grid[1:], strict=True))
    check("".join(",".join(map(str, row)) + "\n" for row in grid), months)


@pytest.mark.parametrize("heading", ["Date,T1,T2,T3,T4", "Month,Marketing,Margin,Outlay,General"])
def test_headings_that_look_like_periods_are_fields(heading):
    found = read(heading + "\n" + "".join(f"{t},1,2,3,4.5\n" for t in MONTHS))
    assert found.fields == tuple(heading.split(",")[1:])


def test_years_across_the_top():
    rows = [["Country", *(t.year for t in YEARS)], ["Peru", *VALUES]]
    check("Source: a bank\n" + "".join(",".join(map(str, row)) + "\n" for row in rows), YEARS)


def test_a_total_of_the_months_is_no_month():
    check(table("Year;Month", "{y};{m}", MONTHS) + "Total;390;99\n", MONTHS)


@pytest.mark.parametrize(
    ("cell", "fields"), [(lambda n: n % 4 * 15, ("max",)), (lambda n: n % 7, ("min", "max"))]
)
def test_min_is_the_minute_only_if_it_goes_round_the_hour(cell, fields):
    rows = "".join(f"2026-01-01,{n // 4},{cell(n)},{n}.5\n" for n in range(60))
    assert read(f"date,hour,min,max\n{rows}").fields == fields


def test_numbered_stores_are_not_quarters():
    rows = (f"{t.year},{n},{v}\n" for t, v in zip(YEARS, VALUES, strict=True) for n in range(1, 5))
    assert list(read(f"Year,Store,sales\n{''.join(rows)}").streams) == ["1", "2", "3", "4"]


def test_amounts_that_look_like_periods_are_scored():
    found = read(
        "stock,price\n" + "".join(f"{201_301 + n % 7},{1990 + n % 9}\n" for n in range(60))
    )
    assert found.fields == ("stock", "price")


@pytest.mark.parametrize(
    ("heading", "form", "words"),
    [
        ("Fiscal Year;Month", "{y};{t:%b}", "months of 'Fiscal Year' cannot be dated"),
        ("Year;Month", "{y};styczeń", "'2021-styczeń' is not a time"),
        ("Date", "{t:%y%m}17", "'210317' is not a date"),
    ],
)
def test_what_cannot_be_dated_is_refused(heading, form, words):
    with pytest.raises(ReadError, match=words):
        read(table(heading, form, MONTHS))
