"""A sweep on a real Slurm of one node, which listens on loopback only."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.sweeps.live_sweep import GATED, runs_in, started, wait_for, weights_in

PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
PROGRAMS = ("mungekey", "munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue", "scancel")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.slurm,
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(shutil.which(name, path=PATH) for name in PROGRAMS),
        reason="needs root, slurm-wlm and munge",
    ),
]

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={root}/munge/sock,cred_expire=10
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/ctld.pid
SlurmdPidFile={root}/d.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=10
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 CoresPerSocket=2 RealMemory=4000
PartitionName=low Nodes={host} Default=YES PriorityTier=1
PartitionName=high Nodes={host} PriorityTier=2
"""


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout.strip()


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture
def slurm(monkeypatch):
    with ExitStack() as stack:

        def start(*command):
            log = stack.enter_context(open(root / f"{command[0]}.log", "w"))
            daemon = subprocess.Popen(command, stdout=log, stderr=log, cwd=root)
            stack.callback(daemon.wait, 120)
            stack.callback(daemon.terminate)

        # Not under tmp_path: munged wants a short path that everyone may search.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        root.chmod(0o755)
        for name in ("munge", "state", "spool"):
            (root / name).mkdir(0o755)
        host = socket.gethostname().partition(".")[0]
        (root / "slurm.conf").write_text(CONFIG.format(root=root, host=host, ports=free_ports(2)))
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("SLURM_CONF", str(root / "slurm.conf"))
        monkeypatch.setenv("PATH", PATH)
        munge = root / "munge"
        subprocess.run(["mungekey", "-c", "-k", munge / "key"], check=True)
        files = [f"--{name}-file={munge / name}" for name in ("key", "pid", "seed")]
        start("munged", "-F", f"--socket={munge / 'sock'}", *files)
        wait_for((munge / "sock").exists, 60)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_for(lambda: output_of("sinfo", "-h", "-p", "low", "-o", "%T") == "idle", 120)
        yield
        output_of("scancel", "--user=root")
        wait_for(lambda: not output_of("squeue", "-h"), 120)


@pytest.mark.usefixtures("slurm", "sweep_envs")
def test_jobs_that_time_out_or_are_preempted_end_as_if_undisturbed(cli, workdir):
    def stops():
        logs = {log.parent.name: log.read_text() for log in workdir.glob("study/*/run.log")}
        found = {name: re.findall(r"Stopped by (\w+) at step", text) for name, text in logs.items()}
        return {name: signals for name, signals in found.items() if signals}

    line = f"-m {GATED} env.gate=a seed=1,2"
    (workdir / "hold-a").touch()
    cluster = "hydra/launcher=submitit_slurm hydra.launcher.timeout_min=30"
    with started(f"{line} {cluster} run_dir=study") as sweep:
        sweep.wait_for(lambda: len(sweep.held()) == 2)
        subprocess.run(["sbatch", "-p", "high", "-o", "/dev/null", "--wrap", "true"], check=True)
        (preempted,) = sweep.wait_for(stops)
        # The other job's time is made to end in 2 to 3 minutes, so that its warning is soon due.
        job, elapsed = output_of(
            "squeue", "-h", "-p", "low", "-t", "R", "-S", "S", "-o", "%i %M"
        ).split()[:2]
        limit = int(elapsed.partition(":")[0]) + 3
        subprocess.run(["scontrol", "update", f"JobId={job}", f"TimeLimit={limit}"], check=True)
        sweep.wait_for(lambda: len(stops()) == 2)
        (workdir / "hold-a").unlink()
        assert len(sweep.outcome(600).results) == 2

    (timed_out,) = set(stops()) - {preempted}
    assert stops() == {preempted: ["SIGTERM"], timed_out: ["SIGUSR2"]}
    for run in runs_in("study").values():
        (resume,) = run.record["resumes"]
        assert 0 < resume["global_step"] < 300
    assert len(cli(f"{line} run_dir=calm").results) == 2
    assert weights_in("study") == weights_in("calm")
