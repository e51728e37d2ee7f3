"""`report.extra`: other tools' results, in files as spreadsheets save them."""

import pytest

from rl_runner import InputError
from rl_runner.analysis.other_tools import read_extra
from rl_runner.config.report_settings import ReportSettings
from tests.analysis.synthetic import legend, read_table, write_seeds

HEADER = "label,env,seed,step,value\n"
PLAIN = HEADER + "Café,Toy-v0,1,500,-2.5\nCafé,Toy-v0,1,1000,1234.5\n"


def runs_of(tmp_path, contents):
    (file := tmp_path / "x.csv").write_bytes(contents)
    return read_extra(ReportSettings(extra=str(file)), {"Toy-v0"})


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n") + ",,,,\r\n",
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "|"),
        PLAIN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
        "Results of March\n\n" + PLAIN,
        PLAIN.replace(",", ";").replace("value", "value;note, if any"),
        '\ufeff"Ours, theirs, and a 5" screen;;;;\n;;;;\nseed;1\n' + PLAIN.replace(",", ";"),
        "# value, by step\n" + PLAIN.replace("2.5\n", "2.5\n\n" + HEADER.upper()),
        PLAIN.replace("500,", "500.000,").replace("1000,", "1000.000,"),
        PLAIN.replace("-2.5", '"-2,5"').replace("1234.5", '"1.234,5"'),
        "sep=;\n" + PLAIN.replace(",", ";").replace(".", ",").replace("1000", "1.000"),
        'Value, Step, note, Seed, Env, Label\n"1,234.5","1,000",,1.0,Toy-v0,Café\n'
        "\N{MINUS SIGN}2.5,5E+02,a note,1,Toy-v0 ,Café",
    ],
)
def test_every_way_to_save_it_reads_alike(tmp_path, text):
    (run,) = runs_of(tmp_path, text.encode())
    assert (run.curve, run.score, run.step) == ({500: -2.5, 1000: 1234.5}, 1234.5, 1000)
    assert run.settings == {"algo.name": "Café", "env.id": "Toy-v0", "seed": 1}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "one column label"),
        (HEADER.encode(), "no rows"),
        (f"Title\n{PLAIN.replace('value', 'return')}".encode(), "column value.*Line 2 .*, return"),
        (PLAIN.replace(",", " ").encode(), "semicolons, tabs or bars .* No line has any"),
        (f"Title\n\n{PLAIN}Total,,,,5".encode(), "line 6: it has no env"),
        (PLAIN.encode("cp1252"), "CSV UTF-8"),
        (PLAIN.replace("-2.5", "#N/A").encode(), "line 2: '#N/A' cannot be read as the value"),
        (PLAIN.replace("-2.5", "-2,5").encode(), "line 2: it has more cells"),
        (f'{HEADER}a,Toy-v0,1,5,"-410,512"'.encode(), "could be its decimal mark"),
        (PLAIN.replace("Toy-v0", "Toy-v1").encode(), "no env of these runs.*Toy-v0"),
        (PLAIN.replace("500", "-500").encode(), "'-500' cannot be read as the step"),
        (PLAIN.replace("500", "1000").encode(), "line 3: .* twice"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        runs_of(tmp_path, contents)


def test_they_stand_beside_our_runs(tmp_path, plot):
    write_seeds(tmp_path, [[1, 2]])
    (tmp_path / "x.csv").write_text(HEADER + "SB3,Toy-v0,1,1000,3\nSB3,Toy-v0,2,1000,6\n")
    assert legend(plot(extra=str(tmp_path / "x.csv")).axes[0]) == ["SB3, 2 seeds", "ppo, 1 seed"]
    assert [row["mean"] for row in read_table(tmp_path)] == ["4.5", "2.0"]
