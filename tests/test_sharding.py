import socket
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, str(Path(__file__).with_name("on_devices.py"))]


@pytest.mark.parametrize("kind", ["Explicit", "Auto"])
def test_sharded_rows_and_lanes_give_the_single_device_answers(kind):
    finished = subprocess.run([*COMMAND, "devices", kind], capture_output=True, text=True, timeout=400)
    assert finished.returncode == 0, finished.stderr[-3000:]


def test_two_processes_agree_and_fail_together():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [subprocess.Popen([*COMMAND, "process", port, rank], **options) for rank in "01"]
    try:
        for process in processes:
            output, _ = process.communicate(timeout=200)
            assert process.returncode == 0 and "The data holds NaN" in output, output[-3000:]
    finally:
        for process in processes:
            process.kill()
