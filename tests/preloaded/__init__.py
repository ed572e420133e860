"""A Python for probes that has torch loaded already, which saves each probe four seconds.

Its program hands its arguments, variables and files to a copy of one waiting process. So the probe is no
descendant of whoever started it: a test of limits, or of what is stopped, needs the real interpreter.
"""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

_HERE = Path(__file__).parent


@contextmanager
def started(folder):
    """Gives the program's path."""
    program = folder / "python"
    program.write_text(f"#!{sys.executable} -IS\n{(_HERE / 'program.py').read_text()}")
    program.chmod(0o755)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{program}.socket")
        listener.listen()
        command = [sys.executable, "-BuP", _HERE / "server.py", str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            yield str(program)
