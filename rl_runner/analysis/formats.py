"""Tables as CSV, Markdown, LaTeX and HTML. In each, a user's names stay text."""

import base64
import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from rl_runner.analysis.letters import LATEX_MATH
from rl_runner.analysis.tables import Table

if TYPE_CHECKING:  # a study writes its table without Matplotlib
    from rl_runner.analysis.figures.panels import Picture

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_LATEX = str.maketrans(
    {
        **LATEX_MATH,
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r'\texttt{"}',
        "`": r"\textasciigrave{}",
        "[": "{[}",  # at the start of a row, these two would belong to the line break before it
        "*": "{*}",
    }
)
# Shrinks a table that is wider than the text, and does nothing without graphicx.
_LATEX_FIT = (
    r"\providecommand{\resizebox}[3]{#3}"
    r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
)
_LATEX_ROWS = 36  # a float cannot go on over a page
_LATEX_ROWS_OF_PROSE = 5
_LATEX_PROSE = r"p{0.55\linewidth}"
_LONG_CELL = 32
_PIXELS_PER_INCH = 120
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; } h2 { font-size: 1.15rem; margin-top: 2.2rem; }
img { max-width: 100%; } div { overflow-x: auto; } p { color: #555; font-size: .9rem; }
table { border-collapse: collapse; border-block: 2px solid #222; }
th { border-bottom: 1px solid #222; } th, td { padding: .3rem .8rem; text-align: left; }
td { white-space: nowrap; } .best { font-weight: bold; }
.long { white-space: normal; overflow-wrap: anywhere; min-width: 10rem; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
"""


def to_csv(table: Table) -> str:
    return csv_text([table.fields, *table.records])


def csv_text(rows: Sequence[list[Any]]) -> str:
    def inert(cell: Any) -> Any:
        """A spreadsheet would take text that begins with one of these for a formula."""
        is_formula = isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@")
        return f"'{cell}" if is_formula and not _NUMBER.fullmatch(cell) else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue()


def to_markdown(tables: list[Table]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(cell))

    def line(cells: list[str], text_columns: int) -> str:
        names = map(text, cells[:text_columns])
        return f"| {' | '.join([*names, *cells[text_columns:]])} |"

    parts = []
    for table in tables:
        rule = ["---" if n < table.text_columns else "---:" for n in range(len(table.header))]
        lines = [line(row, table.text_columns) for row in [table.header, *_marked(table, "**{}**")]]
        lines.insert(1, line(rule, 0))
        parts += [f"## {text(table.title)}", "\n".join(lines), text(table.note)]
    return "\n\n".join(parts) + "\n"


def to_latex(tables: list[Table]) -> str:
    def text(cell: str) -> str:
        composed = unicodedata.normalize("NFC", _one_line(cell))
        return re.sub("-(?=-)", "-{}", composed.translate(_LATEX))

    lines = [r"% Needs \usepackage{booktabs}, and \usepackage{graphicx} to fit wide tables."]
    for table in tables:
        count = table.text_columns
        columns, length = ["l"] * count + ["r"] * (len(table.header) - count), _LATEX_ROWS
        if table.ends_in_prose:
            columns[-1], length = _LATEX_PROSE, _LATEX_ROWS_OF_PROSE
        for start in range(0, max(len(table.rows), 1), length):
            caption = f"{table.title}, continued." if start else f"{table.title}. {table.note}"
            lines += [
                r"\begin{table}[htbp]",
                r"\centering",
                rf"\caption{{{text(caption)}}}\medskip",
                _LATEX_FIT,
                rf"\begin{{tabular}}{{{''.join(columns)}}}",
                r"\toprule",
                " & ".join(map(text, table.header)) + r" \\",
                r"\midrule",
            ]
            for row in _marked(table, r"\textbf{{{}}}")[start : start + length]:
                numbers = [cell.replace("-", "$-$") for cell in row[count:]]
                lines.append(" & ".join([*map(text, row[:count]), *numbers]) + r" \\")
            lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def to_html(title: str, tables: list[Table], pictures: list["Picture"]) -> str:
    def row(table: Table, cells: list[str], tag: str, number: int = -1) -> str:
        kinds = [' class="long"' * (len(cell) > _LONG_CELL) for cell in cells[: table.text_columns]]
        for column in range(table.text_columns, len(cells)):
            kinds.append(f' class="number{" best" * ((number, column) in table.bold)}"')
        parts = (f"<{tag}{k}>{escape(c)}</{tag}>" for k, c in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(parts)}</tr>"

    lines = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
        f"<h1>{escape(title)}</h1>",
    ]
    for picture in pictures:
        source = f"data:image/png;base64,{base64.b64encode(picture.png).decode()}"
        width = round(picture.inches_wide * _PIXELS_PER_INCH)
        lines += [
            f'<img alt="{picture.name}" width="{width}" src="{source}">',
            f"<p>{escape(f'{picture.caption} {picture.advice}'.rstrip())}</p>",
        ]
    for table in tables:
        lines += [
            f"<h2>{escape(table.title)}</h2>\n<div><table>",
            row(table, table.header, "th"),
            *(row(table, cells, "td", number) for number, cells in enumerate(table.rows)),
            f"</table></div>\n<p>{escape(table.note)}</p>",
        ]
    return "\n".join([*lines, "</body>\n</html>\n"])


def _marked(table: Table, pattern: str) -> list[list[str]]:
    """The rows, with the bold cells in `pattern`."""
    return [
        [
            pattern.format(cell) if (n, column) in table.bold else cell
            for column, cell in enumerate(row)
        ]
        for n, row in enumerate(table.rows)
    ]


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)
