"""A sweep needs only jobs and a launcher."""

import pytest

from rl_runner.sweeps.driver_process import DriverProcess
from rl_runner.sweeps.following import Observer
from rl_runner.sweeps.job import Job
from rl_runner.sweeps.naming import job_name
from rl_runner.sweeps.sweep import Sweep
from tests.experiment.interruptions import walk_config
from tests.sweeps.live_sweep import statuses_in


class InTurn:
    is_on_cluster = requeues = False
    trials, record = None, ()

    def fitted_to(self, folder, needs):
        return self

    def launch(self, task, count):
        for number in range(count):
            task.run(task.channel.job(number))


@pytest.mark.slow
def test_it_runs_and_takes_more_seeds(workdir):
    def run(sweep):
        with DriverProcess(True, __name__) as driver:
            return sweep.run(driver, lambda sweep: Observer())

    config = walk_config("a2c", None)
    sweep = Sweep.of_jobs([Job(job_name(config, {}), config)], workdir / "study", InTurn())
    assert run(sweep).finished == 1
    assert statuses_in("study") == {"a2c-walk-seed0": "finished"}
    grown = Sweep.resumed(workdir / "study", {}, [0, 7], InTurn())
    assert [job.name for job in grown.roster.pending] == ["a2c-walk-seed7"]
