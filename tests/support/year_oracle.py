"""A year's report, counted by DuckDB from a file of posts. It shares no code with the product."""

import calendar
from datetime import date

import duckdb
import pyarrow as pa

from tests.support.oracle import fold

MONTHS = (
    ", [" + ", ".join(f"count(*) filter (month(day) = {month})" for month in range(1, 13)) + "] as months"
)
POSTS = """
    select *, timezone($zone, timestamp)::date as day
    from read_json($file, format = 'newline_delimited', columns = {
        postId: 'text', userId: 'text', timestamp: 'timestamptz', hashtags: 'text[]',
        region: 'text', lang: 'text'})
    qualify row_number() over (partition by postId) = 1
"""
USES = """
    select postId as post, userId as author, day, lower(region) as region, lang, key,
        arg_min(spelling, place) as spelling
    from (select *, unnest(hashtags) as spelling, generate_subscripts(hashtags, 1) as place from posts)
    join keys using (spelling) group by all
"""
MOMENTS = """
    with totals as (select day, sum(count) as uses from daily group by day),
    history as (
        select d.key, d.day, d.count, d.authors, ago,
            coalesce(past.authors, 0) as past_authors, coalesce(t.uses, 0) - coalesce(past.count, 0) as others
        from daily d cross join (select range::int as ago from range(1, 29))
        left join daily past on past.key = d.key and past.day = d.day - ago
        left join totals t on t.day = d.day - ago
        where year(d.day) = $year and d.authors >= 5 and d.day >= $first + 7 and d.day - ago >= $first),
    guesses as (
        select key, day, count, authors,
            avg(past_authors) * greatest(1, (uses - count) / greatest(avg(others), 1)) as guess
        from history join totals using (day) cross join (values (1), (7)) steps(step)
        where ago % step = 0 group by key, day, count, authors, uses, step),
    expected as (select key, day, count, authors, max(guess) as expected from guesses group by all)
    select key, day as date, count, authors, expected,
        (authors - expected) / sqrt((1 + 3 * sqrt(expected + 1)) ^ 2 + ($drift * (expected + 1)) ^ 2) as score
    from expected where score >= 2 qualify row_number() over (partition by key order by score desc, day) = 1
    order by score desc, count desc, key limit 10
"""
STREAKS = """
    select key, sum(count) as count, count(*) as days, min(day) as firstDay, max(day) as lastDay
    from (select *, day - (row_number() over (partition by key order by day))::int as run
          from daily where year(day) = $year)
    where key in (select key from listed) group by key, run having days > 1
    qualify row_number() over (partition by key order by days desc, sum(count) desc, firstDay) = 1
    order by days desc, count desc, key limit 10
"""
CHANGES = """
    with counts as (
        select key, count(*) filter (year(day) = $year) as count, count(*) filter (day <= $until) as previous
        from uses group by key),
    gains as (select *, count / sum(count) over () - previous / sum(previous) over () as gain from counts)
    select key, count, previous from gains
    where key in (select key from listed union select key from fading where $sign < 0)
        and previous > 0 and sign(gain) = $sign and sign(count - previous) = $sign
    order by abs(gain) desc, count desc, key limit 10
"""


class YearOracle:
    def __init__(self, file, zone="UTC"):
        self.db, self.zone = duckdb.connect(config={"threads": 2}), zone
        self.db.execute(f"create table posts as {POSTS}", {"file": str(file), "zone": zone})
        spellings = self.column("select distinct unnest(hashtags) from posts")
        self.db.register("keys", pa.table({"spelling": spellings, "key": list(map(fold, spellings))}))
        self.db.execute(f"create table every_use as {USES}")

    def report(self, year, drift, region="global", k=25):
        """As the API answers it."""
        first, last, goes_on = self.db.execute(
            "select min(day), max(day) filter (year(day) = $1), max(year(day)) > $1 "
            "from every_use where year(day) between $1 - 1 and $1 + 1",
            [year],
        ).fetchone()
        start, last = max(first, date(year, 1, 1)), date(year, 12, 31) if goes_on else last
        self.db.execute(
            "create or replace table uses as select * from every_use where year(day) in ($1 - 1, $1) "
            "and ($2 = 'global' or starts_with(region || '/', $2 || '/'));",
            [year, region],
        )
        self.db.execute(f"""
            create or replace table now as select * from uses where year(day) = {year};
            create or replace table daily as
                select key, day, count(*) as count, count(distinct author) as authors from uses group by all;
            create or replace table listed as
                select key from now group by key having count(distinct author) >= 5;
            create or replace table fading as
                select key from daily group by key, year(day) having sum(authors) >= 5
        """)
        self.names = self.spellings("true")
        until = date(year - 1, last.month, min(last.day, calendar.monthrange(year - 1, last.month)[1]))
        until = until if first <= until else date(year - 1, 12, 31)
        (before,) = self.column("select count(*) from uses where day <= ?", [until])
        by_day = dict(self.db.execute("select day, count(*) from now group by day").fetchall())
        changes = {"year": year, "until": until}
        new = f"key not in (select key from uses where year(day) < {year})"
        moments = self.ranked(MOMENTS, {"year": year, "first": first, "drift": drift})
        return {
            "year": year,
            "region": region,
            "lang": None,
            "zone": self.zone,
            "firstDay": str(start),
            "lastDay": str(last),
            "partial": (start, last) != (date(year, 1, 1), date(year, 12, 31)),
            **self.rows(
                "select count(distinct post) as posts, count(distinct author) as authors, "
                "count(distinct key) as hashtags, count(*) as uses from now"
            )[0],
            "days": [
                by_day.get(date.fromordinal(day), 0) for day in range(start.toordinal(), last.toordinal() + 1)
            ],
            "top": self.leaders("true", k, MONTHS),
            "months": [
                {"month": month, **self.group(f"month(day) = {month}", self.names)}
                for month in range(start.month, last.month + 1)
            ],
            "moments": [
                row | {name: round(row[name], 1) for name in ("expected", "score")} for row in moments
            ],
            "comparedWith": {"firstDay": str(first), "lastDay": str(until), "uses": before}
            if before
            else None,
            "newcomers": self.leaders(new, 10, f"{MONTHS}, min(day) as firstDay") if before else [],
            "risers": self.ranked(CHANGES, changes | {"sign": 1}) if before else [],
            "fallers": self.ranked(CHANGES, changes | {"sign": -1}) if before else [],
            "streaks": self.ranked(STREAKS, {"year": year}),
            "regions": self.audiences(
                {
                    name: f"starts_with(region || '/', '{name}/')"
                    for name in self.regions()
                    if name != region and region in ("global", *parents(name))
                }
            ),
            "languages": self.audiences(
                {
                    name: f"lang = '{name}'"
                    for name in self.column("select distinct lang from now where lang is not null")
                    if region == "global"
                }
            ),
        }

    def regions(self):
        used = self.column("select distinct region from now where region is not null")
        return {parent for name in used for parent in parents(name)}

    def audiences(self, conditions):
        groups = [
            {"name": name, **self.group(where, self.spellings(where))} for name, where in conditions.items()
        ]
        return sorted(groups, key=lambda group: (-group["uses"], group["name"]))

    def group(self, where, names):
        (uses,) = self.column(f"select count(*) from now where {where}")
        return {"uses": uses, "top": self.leaders(where, 5, names=names)}

    def leaders(self, where, k, more="", names=None):
        query = (
            f"select key, count(*) as count, count(distinct author) as authors {more} from now where {where}"
        )
        # A month's leader needs its five authors in the year, and any other in its own scope.
        enough = "key in (select key from listed)" if where.startswith("month") else "authors >= 5"
        return self.ranked(
            f"{query} group by key having {enough} order by count desc, key limit {k}", names=names
        )

    def spellings(self, where):
        counted = f"select key, spelling, count(*) as n from now where {where} group by all"
        query = f"select key, first(spelling order by n desc, spelling) from ({counted}) group by key"
        return dict(self.db.execute(query).fetchall())

    def ranked(self, query, parameters=None, names=None):
        """A tag that the year never used is named by its key."""
        rows = self.rows(query, parameters)
        keys = [row.pop("key") for row in rows]
        return [
            {"rank": rank, "hashtag": (names or self.names).get(key, key), **row}
            for rank, (key, row) in enumerate(zip(keys, rows, strict=True), 1)
        ]

    def rows(self, query, parameters=None):
        result = self.db.execute(query, parameters)
        names = [column[0] for column in result.description]
        plain = (
            [str(value) if isinstance(value, date) else value for value in row] for row in result.fetchall()
        )
        return [dict(zip(names, row, strict=True)) for row in plain]

    def column(self, query, parameters=None):
        return [value for (value,) in self.db.execute(query, parameters).fetchall()]


def parents(region):
    steps = region.split("/")
    return ["/".join(steps[:depth]) for depth in range(1, len(steps) + 1)]
