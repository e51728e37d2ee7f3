"""CSV files as spreadsheets and plant historians save them."""

import csv
import io
import random

import numpy as np
import pytest

from rl_runner.datasets.sheets import steps
from rl_runner.errors import InputError
from tests.datasets.logs import HEADER, read_rows, read_text, said, steps_of
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(steps, "_ROWS_IN_A_BLOCK", 5)


def saved(rows, draw):
    """In a random dialect."""

    def maybe():
        return draw.random() < 0.4

    delimiter, flags = draw.choice(",;\t|"), draw.choice(["0 1", "FALSE TRUE", "no yes"]).split()
    marks = str.maketrans(*draw.choice([("", ""), (".,", ",."), (".,", ", ")]))
    form, name = draw.choice(["{}", "{:,.2f}", "{:.8E}", " {} "]), draw.choice(["{}", "Lot {}, é"])
    header = [draw.choice([str, str.upper, " {} ".format])(each) for each in HEADER.split(",")]
    lines = [
        [name.format(day), *(form.format(x).translate(marks) for x in numbers), flags[end]]
        for day, *numbers, end in rows
    ]
    top = [header, *[["", "°C", "kW", "€", ""]] * maybe()]
    if maybe():
        top = [["When", *top[0], "Remark"], *(["", *line] for line in top[1:])]
        remarks = ["", "Bad", 'a "b"; c,\nd']
        lines = [[f"1/2/24 8:{n:02}", *x, draw.choice(remarks)] for n, x in enumerate(lines)]
        lines = lines[::-1] if maybe() else lines
    top = [["Boiler 2, March"], []] * maybe() + top
    for extra in [[]], [[""] * 5], top:
        place = draw.randrange(len(lines) + 1)
        lines[place:place] = extra * maybe()
    text, quoting = io.StringIO(), draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows(line + [""] * maybe() for line in top + lines)
    ending = draw.choice(["\n", "\r\n", "\r"])
    return text.getvalue().replace("\r\n", ending).encode(draw.choice(["utf-8", "utf-8-sig"]))


@pytest.mark.parametrize("seed", named(range(40), [0]))
def test_every_dialect_reads_as_the_clean_file_does(seed):
    draw = random.Random(seed)
    for _ in range(20):
        numbers = [[draw.randrange(-9000, 9000) / 4 for _ in range(3)] for _ in range(12)]
        rows = [(n // 4, *each, int(n == 7)) for n, each in enumerate(numbers)]
        data = read_text(text := saved(rows, draw))
        assert steps_of(data) == [
            (temp, profit, numbers[n + (n != 7)][0], {2: "limit", 7: "end", 10: "limit"}.get(n, ""))
            for n, (temp, _, profit) in enumerate(numbers)
            if n not in (3, 11)
        ], text
        assert data.digest == read_rows(" ".join(",".join(map(str, row)) for row in rows)).digest


def test_names_that_differ_only_in_case_are_two_columns():
    data = read_rows("a,1,5,1,0,7 a,2,5,1,1,8", "day,t,power,profit,end,T", observation=("T", "t"))
    assert data.observations.tolist() == [[7, 1], [8, 2], [8, 2]]


def test_a_row_of_units_is_mentioned_and_the_mark_may_show_late():
    whole = "a;1;5;1;0\n" * 7
    data = read_text(f"day;temp;power;profit;end\n;K;kW;EUR;\n{whole}a;1.234,5;5;-0;1")
    assert steps_of(data)[-1] == (1234.5, 0, 1234.5, "end")
    assert not np.signbit(data.rewards).any()
    assert said(data).count("line 2, which has no numbers, as units") == 1


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,Bad,5,1,0", "temp is 'Bad', and must be a finite number"),
        ("a,1,#N/A,1,0", "power is '#N/A'"),
        ("a,1,5,NaN,0", "profit is 'NaN'"),
        ("a,1,5,1_0,0", "profit is '1_0'"),
        ("a,,5,1,0", "temp is empty"),
        ("a,1,,1,0", "power is empty"),
        ("a,1,5", "profit is empty"),
        ("a,1,5,1,2", "end is '2', and must be 0, 1, true or false"),
        (",1,5,1,0", "day is empty, and must name the row's episode"),
        ("#N/A,1,5,1,0", "day is '#N/A'"),
        ("a,1e39,5,1,0", r"temp is 1e\+39, which is too large for float32"),
        ('a,"1,5",5,1,0', r"temp is '1,5', and must be a number with the file's decimal mark '\.'"),
        ("a,1,5,1,0,,9", "it has more cells than the header"),
        ('a,1,5,1,0,"open\na,1,5,1,0', ".* a quote that is not closed"),
        ("Total,1,5,1,0", "delete this row of 'Total'"),
    ],
)
def test_a_bad_cell_is_refused_by_its_line_and_column(row, cause):
    above = f"Title\n{HEADER},note\n" + 'a,1.5,5,1,0,"two\nlines"\n\n' * 3
    with pytest.raises(InputError, match=rf"log\.csv, line 12: {cause}"):
        read_text(above + row)


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        (HEADER, {"reward": "proffit"}, r"needs one column proffit.* Did you mean profit\?"),
        (f"{HEADER},temp\n", {}, "needs one column temp"),
        ("", {}, "No line has any"),
        (f"{HEADER}\n\n", {}, "no rows below its header"),
        (f"{HEADER}\né,1,5,1,1".encode("cp1252"), {}, "is not UTF-8"),
        (HEADER.encode("utf-16"), {}, "is not UTF-8"),
        (f"{HEADER}\na,1.234,5,1,1".replace(",", ";"), {}, "could be its decimal mark"),
        (HEADER, {"action": ()}, r"data\.action must name its columns"),
        (HEADER, {"action": ("temp",)}, "name the column temp twice"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(text, keys, cause):
    with pytest.raises(InputError, match=cause):
        read_text(text, **keys)
