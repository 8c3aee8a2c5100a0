"""Starts spheromak under a cap on its address space, and reads what it uses."""

import asyncio
import os
import re
import resource
import subprocess
import tempfile
import time

import protocols

MIB = 1 << 20
MEMORY_CAP = 1024 * MIB


def write_files(folder):
    """Writes the file to serve, a certificate and its key. Returns the paths of the last two."""
    with open(f"{folder}/file", "wb") as file:
        file.write(protocols.FILE)
    cert, key = f"{folder}/.cert", f"{folder}/.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=soak -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


class Server:
    def __init__(self, name, backend, *arguments, tls=None):
        self.name, self.tls, self.log = name, tls, tempfile.NamedTemporaryFile("r")
        command = [os.environ["SPHEROMAK"], *arguments, "--backend", backend, "--listen", "127.0.0.1:0"]
        cap = lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        with open(self.log.name, "a") as log:
            self.process = subprocess.Popen(command, stderr=log, preexec_fn=cap)
        deadline = time.monotonic() + 10
        while not (ready := re.search(r"listening on (.*)\n", self.output())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.output()
            time.sleep(0.01)
        self.ports = [int(port) for port in re.findall(r"127\.0\.0\.1:(\d+)", ready[1])]
        self.connects = 0

    def output(self):
        self.log.seek(0)
        return self.log.read()

    def connect(self, listener=0):
        # Many source addresses, so that ports in TIME_WAIT do not run out.
        self.connects += 1
        source = (f"127.0.0.{2 + self.connects % 200}", 0)
        return asyncio.open_connection("127.0.0.1", self.ports[listener], ssl=self.tls, local_addr=source, limit=MIB)

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def memory(self, field="RssAnon"):
        with open(f"/proc/{self.process.pid}/status") as status:
            return int(re.search(field + r":\s*(\d+)", status.read())[1]) * 1024

    def cpu_seconds(self):
        # The encoding of clock_getcpuclockid(3) on Linux.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        status = self.process.wait(30)
        assert status == 0 and "panicked" not in self.output(), f"{self.name} exited with {status}: {self.output()}"
