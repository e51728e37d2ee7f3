"""Runs of different code are not seeds of one variant."""

import pytest

from rl_runner import load_results
from tests.analysis.synthetic import read_table, write_run


def write_versions(root, kind, digests, seeds):
    """Their returns are 0, 10, 20 and so on. The later that one began, the earlier its name."""
    for number, (digest, seed) in enumerate(zip(digests, seeds, strict=True)):
        facts = {"sources": {kind: {"thing": digest}}, "started_at": f"2026-01-0{number + 1}"}
        write_run(root / f"run{9 - number}", 10 * number, seed, **facts)


@pytest.mark.parametrize(
    ("kind", "digests", "seeds", "means"),
    [
        ("code", "aabb", [1, 2, 3, 4], [5, 25]),
        ("code", "ab", [1, 2], [0, 10]),
        ("definitions", "aab", [1, 2, 3], [5, 20]),
        ("definitions", "abc", [1, 2, 3], [10]),
        ("files", "aabb", [1, 2, 1, 2], [5, 25]),
        ("variables", "abab", [1, 2, 3, 4], [15]),
    ],
)
def test_versions_are_kept_apart_or_named(tmp_path, tabulate, kind, digests, seeds, means):
    write_versions(tmp_path, kind, digests, seeds)
    summary, *others = tabulate().tables
    assert [float(row["mean"]) for row in read_table(tmp_path)] == means
    who = "ppo (code=1) and ppo (code=2)" if means[1:] else "the seeds of ppo"
    assert f"On Toy-v0, {who} ran different versions of" in summary.note
    assert ("report.pool_code=true" in summary.note) == (len(means) > 1)
    assert "left_out" not in [table.name for table in others]


def test_python_gets_them_apart_too(tmp_path):
    write_versions(tmp_path, "code", "aabb", [1, 2, 1, 2])
    results = load_results(tmp_path)
    scores = {label: own.ravel().tolist() for label, own in results.scores().items()}
    assert scores == {"ppo (code=1)": [0, 10], "ppo (code=2)": [20, 30]}
    assert [row["code"] for row in results] == [2, 2, 1, 1]


def test_variants_envs_and_resumes_of_different_code_are_named(tmp_path, tabulate):
    write_run(tmp_path / "a", 1, algo="ppo", code={"impl.py": "a"})
    write_run(tmp_path / "b", 1, algo="dqn")
    write_run(tmp_path / "c", 1, algo="a2c", code={"impl.py": "a"})
    assert "version" not in tabulate().tables[0].note
    edited = {"code": {"impl.py": "a"}, "resumes": [{"code": {"impl.py": "b"}}]}
    write_run(tmp_path / "d", 1, algo="sac", **edited)
    write_run(tmp_path / "e", 1, algo="sac", env="Other-v0", code={"impl.py": "c"})
    assert (
        tabulate()
        .tables[0]
        .note.endswith(
            "On Toy-v0, a2c, ppo and sac ran different versions of impl.py. "
            "From env to env, sac ran different versions of impl.py. "
            "impl.py changed in the course of d."
        )
    )
