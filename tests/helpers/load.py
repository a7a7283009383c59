"""Real load on the processors, and the statistics of an idle machine."""

import contextlib
import os
import subprocess
import sys
import threading
import time

from jaxshim.cpu import settings


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.005)


@contextlib.contextmanager
def run_busy_processes():
    """Keep two processes spinning on each usable processor, for as long as this process lives."""
    source = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
    with contextlib.ExitStack() as stack:
        for processor in 2 * list(os.sched_getaffinity(0)):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-Sc", source]))
            stack.callback(process.kill)
            os.sched_setaffinity(process.pid, [processor])
        yield


class IdleStatistics:
    """Replaces /proc/stat by a file in which idle time grows, unless `is_frozen` is set."""

    def __init__(self, directory):
        self.is_frozen, self._ticks, self._path = False, 1, directory / "stat"
        self._write_file()
        settings.set_load_statistics(self._path)
        threading.Thread(target=self._keep_writing, daemon=True).start()

    def _write_file(self):
        labels = ["cpu", *(f"cpu{index}" for index in os.sched_getaffinity(0))]
        temporary = self._path.with_suffix(".new")
        temporary.write_text("".join(f"{label} 0 0 0 {self._ticks} 0 0 0\n" for label in labels))
        temporary.replace(self._path)

    def _keep_writing(self):
        while True:
            time.sleep(0.005)
            if not self.is_frozen:
                self._ticks += 1000
                self._write_file()
