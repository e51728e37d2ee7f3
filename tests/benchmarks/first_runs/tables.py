"""Markdown tables of a benchmark's results. A run that failed has the worst return, -inf."""

from statistics import geometric_mean, median

from tests.benchmarks.first_runs.tasks import GROUPS, TASKS, names_in

GOOD_SHARE = 0.9
TITLES = {
    "seen": "Seen envs: median share",
    "unseen": "Unseen envs: median share",
    "gymnasium": "Gymnasium: median return",
    "mujoco": "MuJoCo: median return (share of FlashSAC's)",
}


def column_of(row):
    """Runs with other settings or another budget stand apart."""
    budget = [f"{row['steps']:,} steps"] * (row["steps"] != TASKS[row["env"]].steps)
    return " ".join([row["contestant"], *row["settings"], *budget])


def middle(runs, key):
    return median(run[key] for run in runs)


def score_cell(env, runs):
    task, value = TASKS[env], middle(runs, "return")
    if task.has_a_controller:
        return f"{middle(runs, 'share'):.2f}"
    return f"{value:,.0f}" + (f" ({value / task.flash_sac:.2f})" if task.flash_sac else "")


def seconds_cell(env, runs):
    finished = [run for run in runs if "failure" not in run]
    return f"{middle(finished, 'cpu_seconds'):,.1f}" if finished else ""


def count(outcomes):
    return f"{sum(outcomes)} of {len(outcomes)}"


def totals(group, by_env):
    """The last rows of a column."""
    runs = [run for each in by_env.values() for run in each]
    if group in ("seen", "unseen"):
        return {f"Runs at {GOOD_SHARE} or more": count([r["share"] >= GOOD_SHARE for r in runs])}
    returns = [(TASKS[env], middle(each, "return")) for env, each in by_env.items()]
    met = count([value >= task.goal for task, value in returns if task.goal])
    if group == "gymnasium":
        return {"Goals met": met, "Runs": str(len(runs))}
    shares = [value / task.flash_sac for task, value in returns if task.flash_sac]
    is_whole = len(shares) == sum(bool(task.flash_sac) for task in TASKS.values())
    mean = f"{geometric_mean(shares):.2f}" if is_whole and min(shares) > 0 else ""
    return {"Above SAC": met, "Geometric mean of the shares": mean, "Runs": str(len(runs))}


def markdown(title, head, *body):
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *body]
    return "\n".join([f"{title}\n", *(f"| {' | '.join(line)} |" for line in lines)])


def tables_of(group, rows):
    columns = {}
    for row in sorted(rows, key=column_of):
        columns.setdefault(column_of(row), {}).setdefault(row["env"], []).append(row)
    envs = [env for env in names_in(group) if any(env in each for each in columns.values())]

    def cells(cell, env):
        return [cell(env, each[env]) if env in each else "" for each in columns.values()]

    def goal(env):
        return [f"{TASKS[env].goal:,}" if TASKS[env].goal else ""] * len(against)

    against = {"gymnasium": ["Goal"], "mujoco": ["Published SAC"]}.get(group, [])
    sums = [totals(group, by_env) for by_env in columns.values()]
    yield markdown(
        TITLES[group],
        ["Env", *against, *columns],
        *([env, *goal(env), *cells(score_cell, env)] for env in envs),
        *([name, *[""] * len(against), *(each[name] for each in sums)] for name in sums[0]),
    )
    yield markdown(
        f"{TITLES[group].partition(':')[0]}: median CPU seconds of training",
        ["Env", *columns],
        *([env, *cells(seconds_cell, env)] for env in envs),
    )


def tables(rows):
    groups = {group: [r for r in rows if TASKS[r["env"]].group == group] for group in GROUPS}
    return "\n\n".join(t for group, own in groups.items() if own for t in tables_of(group, own))
