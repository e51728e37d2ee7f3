"""A real terminal to run the program in, and the files of runs that are said to be going on."""

import json
import os
import select
import shlex
import struct
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pyte

from rl_runner.storage.pulse import PULSE_NAME, _this_machine
from tests.analysis.synthetic import write_run

SHARES = {"env": 0.2, "learning": 0.5, "evaluation": 0.1}


def beat(folder, machine=None, process=None, age=0, token="abc", **news):
    """By default it is that of this process."""
    contents = {
        "token": token,
        "machine": machine or _this_machine(),
        "process": process or os.getpid(),
        "inode": folder.stat().st_ino,
        "news": news,
    }
    (folder / ".next").write_text(json.dumps(contents))
    os.utime(folder / ".next", (time.time() - age,) * 2)
    (folder / ".next").replace(folder / PULSE_NAME)


def write_live_run(folder, returns, step=500, speed=10, **options):
    """Of 1,000 steps. Its evaluations lead up to `step`."""
    record = {"status": "running", "total_timesteps": 1000, "global_step": 0}
    options["keys"] = {"total_timesteps": 1000, **options.get("keys", {})}
    write_run(folder, returns, steps=step, **record | options)
    beat(folder, global_step=step, steps_per_second=speed, time_shares=SHARES)
    return folder


def ended_process():
    with subprocess.Popen([sys.executable, "-ISc", ""]) as process:
        return process.pid


class Terminal:
    def __init__(self, line, columns, lines, environment):
        import fcntl
        import termios

        self.screen, self.bytes = pyte.Screen(columns, lines), b""
        self.stream = pyte.ByteStream(self.screen)
        self.keyboard, device = os.openpty()
        self.resize(columns, lines)
        hidden = ("COLUMNS", "LINES", "NO_COLOR")
        inherited = {name: value for name, value in os.environ.items() if name not in hidden}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "rl_runner", *shlex.split(line)],
            **dict.fromkeys(("stdin", "stdout", "stderr"), device),
            env=inherited | {"TERM": "xterm-256color", "PYTHONUTF8": "1", **environment},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(device)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def resize(self, columns, lines):
        import fcntl
        import termios

        self.screen.resize(lines, columns)
        fcntl.ioctl(self.keyboard, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def read(self, seconds=0.1):
        """Until nothing has come for so long."""
        with suppress(OSError):
            while select.select([self.keyboard], [], [], seconds)[0]:
                if not (chunk := os.read(self.keyboard, 65536)):
                    break
                self.bytes += chunk
                self.stream.feed(chunk)

    def wait_for(self, *texts, seconds=300):
        deadline = time.monotonic() + seconds
        while not all(text in self.text for text in texts):
            assert self.process.poll() is None, self.text
            assert time.monotonic() < deadline, self.text
            self.read()
        return self.text

    def interrupt(self):
        os.write(self.keyboard, b"\x03")
        while self.process.poll() is None:
            self.read()
        self.read()
        return self.process.returncode


@contextmanager
def terminal(line, columns=80, lines=24, **environment):
    opened = Terminal(line, columns, lines, environment)
    try:
        yield opened
    finally:
        opened.process.kill()
        opened.process.wait()
        os.close(opened.keyboard)
