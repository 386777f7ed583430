"""An app whose tasks hold the GIL, start processes and outlast a stop."""

import asyncio
import atexit
import ctypes
import os
import subprocess
import time
from pathlib import Path

from betimes import App
from tests.support import village
from tests.support.village import record

app = App()
mark = app.task(village.mark.handler)
gate = app.task(village.gate.handler)

# A C call that keeps the GIL, as a regular expression does, but leaves the processors free.
hold_gil = ctypes.PyDLL(None).usleep

if seconds := os.environ.get("SLOW_IMPORT"):
    hold_gil(int(float(seconds) * 1e6))


@atexit.register
def flush():
    if Path("flush-slowly").exists():
        Path("flushing").touch()
        while Path("flush-slowly").exists():
            time.sleep(0.01)


@app.task
def runaway() -> None:
    record(parent=os.getppid())
    while not Path("open").exists():
        hold_gil(3_000_000_000)


@app.task(workers=32)
def crunch(seconds: float) -> None:
    record()
    while not os.path.exists("open"):
        hold_gil(int(seconds * 1e6))


@app.task
async def offloaded(name: str) -> None:
    await asyncio.to_thread(gate, name)


def convert() -> None:
    """Its converter is a grandchild, with none of the worker's environment."""
    command = "/bin/sleep 600 & echo $! > converter.new; /bin/mv converter.new converter; wait"
    subprocess.run(command, shell=True, env={}, check=True)


app.task(name="convert")(convert)
app.task(name="convert_in_process", mode="process", workers=1)(convert)


@app.task
async def convert_async() -> None:
    process = await asyncio.create_subprocess_exec("sleep", "600")
    Path("converter.new").write_text(str(process.pid))
    os.rename("converter.new", "converter")
    await process.wait()


@app.task
def start_daemon() -> int:
    return subprocess.Popen(["sleep", "600"], start_new_session=True).pid


@app.task(mode="process", workers=1)
def gate_in_process(name: str) -> int:
    return gate(name)


@app.task
def fork_and_stay() -> int:
    if not (pid := os.fork()):
        os.setsid()
        time.sleep(600)
        os._exit(0)
    return pid


@app.task
def debug(answer: int) -> int:
    breakpoint()
    answer += 1
    return answer
