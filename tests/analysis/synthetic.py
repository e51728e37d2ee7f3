"""Run folders written without any of rl_runner's code, and reports read without it."""

import csv
import json

import yaml

STEPS = 1000


def write_run(
    folder, returns, seed=0, algo="ppo", env="Toy-v0", keys=(), steps=STEPS, logged=(), **record
):
    """`returns` are the evaluations, evenly spaced, or only the last. `keys` are dotted.

    `logged` has other metrics' values at those steps.
    """
    returns = returns if isinstance(returns, list) else [returns]
    config = {"algo": {"name": algo}, "env": {"id": env}, "seed": seed, "total_timesteps": steps}
    for key, value in dict(keys).items():
        *sections, name = key.split(".")
        place = config
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value
    rows = [
        {"global_step": steps * number // len(returns), "eval_return_mean": value}
        | {key: each[number - 1] for key, each in dict(logged).items()}
        for number, value in enumerate(returns, start=1)
    ]
    record = {
        "format_version": 1,
        "status": "finished",
        "reason": None,
        "exact": True,
        "resumes": [],
        "global_step": steps,
        "total_timesteps": steps,
        "metrics": rows[-1] if rows else {},
        **record,
    }
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def write_seeds(root, results, **options):
    """A run for each of `results`, with the seeds 0, 1 and so on."""
    for seed, returns in enumerate(results):
        number = len(list(root.glob("run*")))
        write_run(root / f"run{number:03}", returns, seed, **options)


def read_table(root, name="summary"):
    with (root / "report" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_controller(root, scores, algo="random", keys=(), **options):
    """It is finished at step 0, whatever its budget."""
    keys = {"total_timesteps": STEPS, **dict(keys)}
    write_seeds(root, scores, algo=algo, keys=keys, steps=0, learns=False, **options)


def legend(axes):
    """The figure's only one."""
    (shared,) = axes.figure.legends
    return [" ".join(text.get_text().split()) for text in shared.get_texts()]


def facts(axes):
    """What the figure says of itself."""
    return " ".join(axes.figure.legends[0].get_title().get_text().split())
