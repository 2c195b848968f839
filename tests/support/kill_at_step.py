"""Runs Python code, and kills it with SIGKILL at its nth step that changes files under a path.

    python -P kill_at_step.py PATH N CODE [ARGUMENT ...]

With N as 0 nothing is killed. If the code ends by itself, stderr ends with the number of steps.
"""

import atexit
import itertools
import os
import signal
import sys

# For each audit event: which of its arguments are a path and that path's folder descriptor.
PATH_ARGUMENTS = {
    "os.chmod": (0, 2),
    "os.link": (1, 3),
    "os.mkdir": (0, 2),
    "os.remove": (0, 1),
    "os.rename": (1, 3),
    "os.rmdir": (0, 1),
    "os.symlink": (1, 2),
}


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def whole_path(path, folder_descriptor=-1):
    if isinstance(path, int):
        return os.path.realpath(f"/proc/self/fd/{path}")
    if folder_descriptor >= 0:
        return os.path.join(whole_path(folder_descriptor), os.fsdecode(path))
    return os.path.abspath(os.fsdecode(path))


def main():
    watched, fatal_step, code = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    steps = itertools.count(1)

    def is_fatal(path):
        return f"{path}/".startswith(f"{watched}/") and next(steps) == fatal_step

    def before(event, arguments):
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            # Two steps: before the file is opened, and when it is open but not yet written.
            path = whole_path(arguments[0])
            if is_fatal(path):
                die()
            if is_fatal(path):
                sys.setprofile(die)
        elif event == "os.truncate" and is_fatal(whole_path(arguments[0])):
            die()
        elif event in PATH_ARGUMENTS:
            path, folder = PATH_ARGUMENTS[event]
            if is_fatal(whole_path(arguments[path], arguments[folder])):
                die()

    atexit.register(lambda: print(next(steps) - 1, file=sys.stderr))
    sys.argv[1:] = sys.argv[4:]
    sys.addaudithook(before)
    exec(code, {"__name__": "__main__"})


if __name__ == "__main__":
    main()
