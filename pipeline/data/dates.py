"""Parses columns of dates as days since 1970."""

import datetime

import pandas as pd

from pipeline.data.grid import Cells
from pipeline.records.encoding import Column, Style

DATE_ORDERS = {
    "day_first": ("%d %m %Y", "%d %m %y"),
    "month_first": ("%m %d %Y", "%m %d %y"),
    "year_first": ("%y %m %d",),
}
FORMATS = ("%Y %m %d", "%Y %m", "%Y %b %d", "%b %Y", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")
MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# Recognises a column of dates; the formats decide whether each is valid.
DATE_SHAPE = (
    rf"(?i)(?:[0-9]{{1,4}}[-/. ] ?[0-9]{{1,2}}[-/. ] ?[0-9]{{1,4}}"
    rf"|[0-9]{{1,4}}\.?[-/. ][a-z]{{3,9}}\.?[-/. ][0-9]{{2,4}}"
    rf"|(?:[a-z]{{3,9}},? )?{MONTH}[a-z]*\.?[- ](?:[0-9]{{1,2}},? [0-9]{{2,4}}|[0-9]{{4}}))(?:[ T,].*)?"
    r"|(?:19|20)[0-9]{2}(?:-(?:0[1-9]|1[0-2])|-?Q[1-4])"
)
FUTURE_YEARS = 15  # a two-digit year up to this far ahead is as plausible as that a century earlier


def are_dates(labels: pd.Series) -> bool:
    return bool(labels.str.fullmatch(DATE_SHAPE).mean() >= 0.5)


def read_dates(
    cells: Cells, column: Column, labels: pd.Series, given: Style, stored: Style, notes: list[str]
) -> tuple[pd.Series, str | None]:
    """Return days since 1970, and the date order if the column needs one."""
    name, text, order = cells.resolve_name(column.name), labels.dropna().drop_duplicates(), None
    is_iso = text.str.match("[0-9]{4}-[0-9]{2}-[0-9]{2}")
    times = pd.to_datetime(text.where(is_iso), format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    if len(other := text[times.isna()]):
        parts = other.str.extract(
            r"(?is)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(.*?)(?:[ T,]+(\d+:.*|\d+ ?[ap]m))?$"
        )
        fields = parts[0].str.replace(rf"(?i)({MONTH})[a-z]*", r"\1", regex=True)
        fields = fields.str.replace(r"-?Q([1-4])$", lambda match: f" {3 * int(match[1]) - 2}", regex=True)
        fields = fields.str.replace("[-/., ]+", " ", regex=True).str.strip()
        dates = _parse_formats(fields, FORMATS)
        if (is_open := dates.isna() & fields.str.fullmatch(r"\d\d? \d\d? \d+")).any():
            readings = {key: _parse_formats(fields[is_open], formats) for key, formats in DATE_ORDERS.items()}
            order = given.date_order or _choose_order(
                cells, name, column, parts[0][is_open], readings, stored
            )
            dates = dates.fillna(readings[order or "day_first"])
        if (is_short := dates.notna() & ~fields.str.contains(r"\d{4}")).any():
            short, this_year = dates[is_short], datetime.date.today().year
            first_year = given.first_year or column.first_year
            if first_year is None and (is_near := (short.dt.year - this_year - 1) % 100 < FUTURE_YEARS).any():
                problem = "may be past or future. Write a four-digit year, or set data.first_year."
                raise cells.make_error(is_near.idxmax(), name, problem)
            first_year = first_year or this_year - 99
            years = first_year + (short.dt.year - first_year) % 100
            shifted = {"year": years, "month": short.dt.month, "day": short.dt.day}
            dates[is_short] = pd.to_datetime(shifted, errors="coerce")
            notes.append(
                f"Two-digit years of {name!r} are {years.min()} to {years.max()}: see data.first_year."
            )
        clock = pd.to_datetime(
            "1970-01-01 " + parts[1].fillna("00:00"), format="mixed", utc=True, errors="coerce"
        )
        times = times.fillna(clock + (dates - pd.Timestamp(0).as_unit("us")))
    if times.isna().any():
        raise cells.make_error(times.isna().idxmax(), name, "is not a date like the column's others.")
    days = (times - pd.Timestamp(0, tz="UTC").as_unit("us")) / pd.Timedelta(days=1)
    return labels.map(days.set_axis(text)).astype(float), order


def _parse_formats(fields: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    dates = pd.Series(pd.NaT, fields.index, "datetime64[us]")
    for date_format in formats:
        dates = dates.fillna(pd.to_datetime(fields[dates.isna()], format=date_format, errors="coerce"))
    return dates


def _choose_order(
    cells: Cells, name: str, column: Column, text: pd.Series, readings: dict[str, pd.Series], stored: Style
) -> str | None:
    """Return the only order that fits every date, else the training file's; None if all orders agree."""
    fields = text.str.extract(r"(\d+)\D+\d+\D+(\d+)")
    suggests_year_first = text.str.contains("-").all() or fields[0].nunique() < fields[1].nunique()
    if stored.date_order != "year_first" and (column.version == 1 or not suggests_year_first):
        readings = {key: dates for key, dates in readings.items() if key != "year_first"}
    valid = [key for key, dates in readings.items() if dates.notna().all()]
    if len(valid) <= 1:
        return max(readings, key=lambda key: readings[key].count())
    is_dotted = "year_first" not in valid and text.str.contains(".", regex=False).all()
    if is_dotted and (column.version == 1 or stored.date_order != "month_first"):
        return "day_first"
    if stored.date_order in valid and not is_dotted:
        return stored.date_order
    if not (differs := pd.DataFrame({key: readings[key] for key in valid}).nunique(axis=1) > 1).any():
        return None
    first = " or the ".join(key.removesuffix("_first") for key in valid)
    remedy = f"Write dates as 2024-01-31, or set data.date_order or --date-order to {' or '.join(valid)}."
    raise cells.make_error(differs.idxmax(), name, f"could have the {first} first. {remedy}")
