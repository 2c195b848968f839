"""The real `coordinator` command in a tmux server of its own."""

import shlex
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import libtmux

COORDINATOR = Path(sys.executable).with_name("coordinator")
EXITED = "coordinator exited with"


class Terminal:
    def __init__(self, server, pane, seconds):
        self.server, self.pane, self.seconds = server, pane, seconds

    @property
    def visible(self):
        return self._capture()

    @property
    def history(self):
        return self._capture("-J", "-S", "-")

    @property
    def styled(self):
        return self._capture("-e")

    def _capture(self, *flags):
        return "\n".join(self.pane.cmd("capture-pane", "-p", *flags).stdout)

    def variable(self, name):
        return "".join(self.pane.cmd("display-message", "-p", f"#{{{name}}}").stdout)

    def press(self, *keys):
        self.pane.cmd("send-keys", *keys)

    def send(self, text):
        self.press("-l", "--", text)
        self.press("Enter")

    def until(self, condition, what):
        deadline = time.monotonic() + self.seconds
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"Waited {self.seconds:g} s for {what}:\n{self.visible}")
            time.sleep(0.03)  # tmux cannot be asked to wait for a text
        return result

    def see(self, *texts):
        def shown():
            visible = self.visible
            if EXITED in visible and not any(EXITED in text for text in texts):
                raise RuntimeError(f"The app ended before it showed {texts}:\n{self.history}")
            return all(text in visible for text in texts)

        self.until(shown, texts)


@contextmanager
def start_app(arguments, cwd, env, *, size=(110, 32), seconds=60):
    """A shell outlives the app, so that what it leaves in the terminal can be read."""
    with tempfile.TemporaryDirectory(prefix="tmux-") as folder:
        # The environment may hold keys, so it goes through a private file and not through argv.
        script = Path(folder, "start.sh")
        exports = (f"export {k}={shlex.quote(v)}" for k, v in env.items() if k.isidentifier())
        command = shlex.join([str(COORDINATOR), *map(str, arguments)])
        ending = f'echo "{EXITED} $?"; exec sleep 3600'
        script.write_text(
            "\n".join([*exports, "export TERM=screen-256color; trap : INT", command, ending])
        )
        server = libtmux.Server(socket_path=f"{folder}/socket", config_file="/dev/null")
        try:
            session = server.new_session(
                "app",
                start_directory=str(cwd),
                window_command=shlex.join(["env", "-i", "sh", str(script)]),
                x=size[0],
                y=size[1],
            )
            yield Terminal(server, session.active_window.active_pane, seconds)
        finally:
            server.cmd("kill-server")
