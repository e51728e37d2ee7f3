"""How a job's end reaches the user: a message, and an exit status."""

import signal
import sys
import traceback
from collections.abc import Callable

from rl_runner.errors import InputError, RunError, lack_of_room
from rl_runner.system.signals import Hung, Stopped

FAILED, REFUSED = 1, 2


def exit_status_of(job: Callable[[], int]) -> int:
    try:
        return job()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return REFUSED
    except RunError as error:
        print(f"failed{'' if str(error).startswith('at step') else ':'} {error}", file=sys.stderr)
        return FAILED
    except Stopped as stop:
        return 128 + stop.number
    except Hung:
        print("Stopped while an env hung.", file=sys.stderr)
        return 128 + signal.SIGTERM
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except Exception as error:
        if cause := lack_of_room(error):
            print(f"failed: {cause}. Make room, and go on with the same run_dir.", file=sys.stderr)
        else:
            traceback.print_exc()
        return FAILED
