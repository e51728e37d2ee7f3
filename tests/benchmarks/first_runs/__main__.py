"""How well a run with no settings learns, on envs in their own units and on Gymnasium's.

    python -m tests.benchmarks.first_runs FOLDER --contestants auto paper:ppo sb3:ppo --envs seen

Each run adds a line to FOLDER/results.jsonl, so a stopped benchmark goes on where it was, and
several processes can share FOLDER. Its lines outlive a change of the code: take a new FOLDER then.
"""

import argparse
from itertools import product
from pathlib import Path

from rl_runner import InputError
from tests.benchmarks.first_runs.contestants import run
from tests.benchmarks.first_runs.ledger import Ledger
from tests.benchmarks.first_runs.scoring import share_of
from tests.benchmarks.first_runs.tables import column_of, tables
from tests.benchmarks.first_runs.tasks import GROUPS, TASKS, names_in


def parse(words):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path)
    add("--contestants", nargs="+", default=["auto"], help="ALGO, paper:ALGO or sb3:ALGO")
    add("--envs", nargs="+", default=["seen"], choices=[*GROUPS, *TASKS])
    add("--seeds", nargs="+", default=[1, 2, 3], type=int)
    add("--steps", type=int, help="in place of each env's own budget")
    add("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", dest="settings")
    add("--table", action="store_true", help="run nothing, and print the tables")
    arguments = parser.parse_args(words)
    if arguments.settings and any(name.startswith("sb3:") for name in arguments.contestants):
        parser.error("--set is for rl_runner's contestants, and not for sb3:ALGO.")
    return arguments


def do(job, folder, ledger):
    """Gives the line to print."""
    task, name = TASKS[job["env"]], f"{job['env']}, {column_of(job)}, seed {job['seed']}"
    try:
        row = job | run(job["contestant"], task, job["seed"], job["steps"], job["settings"], folder)
    except InputError as error:
        return f"{name}: skipped: {str(error).splitlines()[0]}"
    line = f"{name}: {row['algorithm']}, return {row['return']:.5g}"
    if task.has_a_controller:
        row["share"] = share_of(row["return"], ledger.anchors(job["env"], job["seed"]))
        line += f", share {row['share']:.2f}"
    ledger.add(row)
    if "failure" in row:
        return f"{name}: failed: {row['failure'].splitlines()[0]}"
    return f"{line}, {row['cpu_seconds']:.1f} CPU-seconds"


def main(words=None):
    asked = parse(words)
    ledger, settings = Ledger(asked.folder), sorted(asked.settings)
    runs = [] if asked.table else product(asked.seeds, names_in(*asked.envs), asked.contestants)
    for seed, env, contestant in runs:
        job = {"contestant": contestant, "env": env, "seed": seed}
        job |= {"steps": asked.steps or TASKS[env].steps, "settings": settings}
        with ledger.claim(job) as folder:
            if folder is not None:
                print(do(job, folder, ledger), flush=True)
    print(f"\n{tables(ledger.rows())}")


if __name__ == "__main__":
    main()
