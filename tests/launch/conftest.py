import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[2] / "launch"
TOOLS = "bash basename cat cp dirname gzip ls mkdir mktemp nohup pgrep pkill rm seq setsid sleep"
TOOLS += " tail tar taskset"


class Shell:
    """Runs the scripts with a PATH of plain tools and mocks, so no real cluster can be reached."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        self.bin.mkdir()
        for name in TOOLS.split():
            (self.bin / name).symlink_to(shutil.which(name) or pytest.skip(f"needs {name}"))
        (self.bin / "python3").symlink_to(sys.executable)
        self.environment = {"PATH": str(self.bin), "HERE": str(folder), "TMPDIR": str(folder)}

    def mock(self, name, body=""):
        """A command that notes its arguments for `calls`, and then runs `body`."""
        note = f'printf -v words "%s\\t" "$@"; echo "$words" >>"$HERE/{name}.calls"'
        (self.bin / name).unlink(missing_ok=True)  # or we would write through a link to a real tool
        (self.bin / name).write_text(f"#!{self.bin}/bash\n{note}\n{body}\n")
        (self.bin / name).chmod(0o755)

    def calls(self, name):
        path = self.folder / f"{name}.calls"
        lines = path.read_text().splitlines() if path.exists() else []
        return [line.split("\t")[:-1] for line in lines]

    def start(self, script, *arguments, **environment):
        return subprocess.Popen(
            [LAUNCH / script, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | {name: str(value) for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )

    def run(self, script, *arguments, **environment):
        return self.finish(self.start(script, *arguments, **environment))

    @staticmethod
    def finish(process):
        try:
            output = process.communicate(timeout=120)
        finally:
            process.terminate()
        return subprocess.CompletedProcess(process.args, process.returncode, *output)


@pytest.fixture
def shell(tmp_path):
    if not hasattr(os, "sched_getaffinity"):
        pytest.skip("the launch scripts are for Linux")
    # Under `&` or `nohup` these are ignored, children inherit that, and bash then cannot trap them.
    # A signal that we handle, if only by doing nothing, is back at its default in a child.
    ignored = [n for n in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(n) is signal.SIG_IGN]
    for number in ignored:
        signal.signal(number, lambda *_: None)
    yield Shell(tmp_path)
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)
