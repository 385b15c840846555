"""Converting SAS, Stata and SPSS dates, which are numbers with a display format. pyreadstat converts only some."""

import re

import polars as pl

_SAS_SECONDS = (
    r"DATETIME|DATEAMPM|MDYAMPM|DT(?:DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|(?:[BE]|IS)8601D[NTXZ]|EURDFDT"
)
_SAS_DAYS = (
    r"DATE|DAY|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY|QTRR?|WEEKDAT[EX]|WEEKDAY|WEEK[UVW]|WORDDAT[EX]|YEAR|YYMON"
    r"|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|NLDATE[A-Z]*|(?:[BE]|IS)8601DA|EURDF[A-Z]+"
)
_WIDTH = r"[0-9]*\.?[0-9]*"
_DAY = 86_400_000
# Each program's date formats, as (pattern, length of one step, unit of that length). The first match counts.
_UNITS: dict[str, list[tuple[str, float, str]]] = {
    "SAS": [(f"(?:{_SAS_SECONDS}){_WIDTH}", 1000, "ms"), (f"(?:{_SAS_DAYS}){_WIDTH}", _DAY, "ms")],
    "SPSS": [(f"(?:[AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR){_WIDTH}", 1000, "ms")],
    "Stata": [
        ("%-?t[cC].*", 1, "ms"),
        ("%-?t?d.*", _DAY, "ms"),
        ("%-?tw.*", 1, "week"),
        ("%-?tm.*", 1, "month"),
        ("%-?tq.*", 3, "month"),
        ("%-?th.*", 6, "month"),
    ],
}


def formatted_as_dates(values: pl.Series, program: str, display_format: str) -> pl.Series:
    """Convert numbers to dates if they have a date display format. A week, month or quarter becomes its first day."""
    program = program.removesuffix(" transport")
    units = [(length, unit) for pattern, length, unit in _UNITS[program] if re.fullmatch(pattern, display_format)]
    if not (units and values.dtype.is_numeric()):
        return values
    length, unit = units[0]
    count = (pl.lit(values).cast(pl.Float64) * length).round().cast(pl.Int64, strict=False)
    if unit == "ms":
        origin = pl.datetime(1582, 10, 14) if program == "SPSS" else pl.datetime(1960, 1, 1)
        dates = origin + pl.duration(milliseconds=count)
    elif unit == "month":
        dates = pl.datetime(1960 + count // 12, count % 12 + 1, 1)
    else:
        # Stata's year has 52 weeks, and the last is longer.
        dates = pl.datetime(1960 + count // 52, 1, 1) + pl.duration(weeks=count % 52)
    return pl.select(dates.alias(values.name)).to_series()
