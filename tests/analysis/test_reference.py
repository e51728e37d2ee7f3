"""`report.reference`: the scores for 0 and 1, in a file as spreadsheets save it."""

import pytest

from rl_runner import InputError
from rl_runner.analysis.normalizing import read_reference
from tests.analysis.synthetic import write_seeds

PLAIN = "env,low,high\nPong-v5,-20.7,14.6\nAnt-v5,-50,6000\n"


def ranges_in(tmp_path, contents):
    (file := tmp_path / "x.csv").write_bytes(contents)
    return read_reference(str(file), {"Pong-v5", "Ant-v5"}).ranges


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeffRandom and human\r\n\r\n" + PLAIN.replace("\n", "\r\n") + ",,\r\n",
        PLAIN.replace(",", ";").replace(".", ",").replace("6000", "6.000"),
        'High,Env,source,Low\n14.6,Pong-v5,a paper,\N{MINUS SIGN}20.7\n"6,000",Ant-v5,,-50',
        PLAIN + PLAIN,
    ],
)
def test_every_way_to_save_it_reads_alike(tmp_path, text):
    assert ranges_in(tmp_path, text.encode()) == {"Pong-v5": (-20.7, 14.6), "Ant-v5": (-50, 6000)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("high", "human"), "needs one column high"),
        (PLAIN.replace("Ant-v5", "Ant-v4"), "no row for Ant-v5.*Ant-v4"),
        (PLAIN.replace("-50,6000", "6000,-50"), "line 3: high is -50, and must be above 6000"),
        (PLAIN.replace("6000", "-50"), "line 3: high is -50"),
        (PLAIN.replace("6000", "inf"), "line 3: 'inf' cannot be read as the high"),
        (PLAIN.replace("6000", ""), "line 3: it has no high"),
        (PLAIN + "Pong-v5,-21,21", "line 4: Pong-v5 has other scores"),
        ("env;low;high\nPong-v5;-21;21\nAnt-v5;0;6.000", "could be its decimal mark"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        ranges_in(tmp_path, text.encode())


def test_a_reference_that_nothing_uses_is_named(tmp_path, tabulate):
    write_seeds(tmp_path, [1], algo="dqn", env="Pong-v5")
    write_seeds(tmp_path, [1], algo="sac", env="Ant-v5")
    (tmp_path / "x.csv").write_text(PLAIN)
    (warning,) = tabulate(reference=str(tmp_path / "x.csv")).warnings
    assert "no variant ran on every env" in warning
