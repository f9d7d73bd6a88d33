"""The HTML report: one file, with no script and nothing to fetch."""

import base64
from html import escape
from pathlib import Path

from surefoot._runs.files import write_output
from surefoot._tools.reports.figure import draw
from surefoot._tools.reports.logs import Log
from surefoot.errors import SettingError

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Surefoot comparison</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }}
table {{ border-collapse: collapse; display: block; overflow-x: auto; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .3rem .8rem; border-bottom: 1px solid #ddd; text-align: right; white-space: nowrap; }}
th:first-child, td:first-child {{ text-align: left; white-space: normal; min-width: 10rem; }}
img {{ width: 100%; }}
summary {{ cursor: pointer; padding: .3rem 0; }}
p {{ color: #555; overflow-wrap: anywhere; }}
</style>
</head>
<body>
<h1>Comparison of {count} runs</h1>
{table}
<p>A run's return is its mean training return over the last tenth of its steps. A group's is the interquartile
mean (IQM) over its runs, with a 95% bootstrap interval, which is too narrow below about five runs.</p>
<h2>Learning curves and trust-region health</h2>
<p>Lines and bands are the same statistics, up to the steps of each group's shortest run. By wall time, a run
that has ended keeps its last value.</p>
<img alt="Return by steps and by wall time, KL against its limit, step fraction, entropy and explained variance"
src="data:image/svg+xml;base64,{figure}">
<h2>Runs and settings</h2>
{details}
</body>
</html>
"""


def write_page(path: Path, rows: list[list[str]], groups: dict[str, list[Log]]) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise SettingError(f"The report {path} must end in .html. For a picture, use plot.")
    page = _PAGE.format(
        count=sum(map(len, groups.values())),
        table=_table(rows),
        figure=base64.b64encode(draw(groups, "svg")).decode(),
        details="\n".join(map(_details, groups, groups.values())),
    )
    write_output(path, page.encode(errors="replace"))


def _details(label: str, logs: list[Log]) -> str:
    runs = [[str(log.folder), f"{log.final_return:.5g}", f"{log.metrics[-1]['step']:,}"] for log in logs]
    settings = ", ".join(f"{name}={value}" for name, value in logs[0].arguments.items())
    body = _table([["Folder", "Return", "Steps"], *runs]) + f"<p>{escape(settings)}</p>"
    return f"<details><summary>{escape(label)}</summary>{body}</details>"


def _table(rows: list[list[str]]) -> str:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + "\n".join([row(rows[0], "th"), *(row(cells, "td") for cells in rows[1:])]) + "</table>"
