"""Failures that need only Python and small libraries. The argument names the one to run."""

import atexit
import concurrent.futures
import ctypes
import importlib
import logging
import multiprocessing
import subprocess
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path


def diverge(*_):
    raise ValueError("loss is NaN")


def allocate(*_):
    return bytearray(1 << 50)


def steps(count=3, pause=0.0):
    for step in range(count):
        print(f"step {step} loss 0.{9 - step}")
        time.sleep(pause)


def missing_module():
    importlib.import_module("flash_attn")


def missing_file():
    Path("data/train.jsonl").read_text()


def missing_program():
    subprocess.run(["ffmpeg7", "-version"], check=True)


def missing_library():
    ctypes.CDLL("libcudnn.so.9")


def full_disk():
    Path("out/model.bin").write_bytes(bytes(1 << 22))


def semaphores():
    return [multiprocessing.get_context("spawn").Lock() for _ in range(1000)]


def buffered():
    steps(8)
    allocate()


def handled_import():
    try:
        missing_module()
    except ImportError:
        diverge()


def explained_import():
    try:
        missing_module()
    except ImportError as error:
        raise RuntimeError("this model needs fused attention") from error


def caught_then_other():
    try:
        allocate()
    except MemoryError:
        traceback.print_exc()
    diverge()


def caught_then_exit():
    try:
        allocate()
    except MemoryError:
        traceback.print_exc()
    steps()
    sys.exit(1)


def caught_then_silence():
    try:
        missing_file()
    except OSError:
        traceback.print_exc()
    time.sleep(7)
    sys.exit(1)


def logged_then_exit():
    try:
        missing_file()
    except OSError:
        logging.getLogger("train").exception("training failed")
        sys.exit(1)


def warned():
    warnings.warn("fused kernels are off:\nNo module named 'apex'", stacklevel=1)
    sys.exit(1)


def quoted_source():
    raise RuntimeError("CUDA out of memory" + 1)


def config_dump():
    print({"retry_on": "CUDA out of memory"})
    print("retry_on_error: CUDA out of memory")
    sys.exit(1)


def noisy_exit():
    class Cache:
        def __del__(self):
            missing_file()

    sys.cache = Cache()
    atexit.register(missing_program)
    diverge()


def process_pool():
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        pool.submit(allocate).result()


def child_fails():
    subprocess.run([sys.executable, __file__, "missing_module"], check=True)


def thread_fails():
    threading.Thread(target=missing_file).start()
    steps(4, pause=0.6)
    sys.exit(1)


def group():
    try:
        missing_file()
    except OSError as error:
        failures = [error]
    raise ExceptionGroup("a loader failed", failures)


def progress_bar():
    from tqdm import tqdm

    bar = tqdm(range(100), desc="Epoch 1")
    for step in bar:
        time.sleep(0.06)
        if step == 5:
            allocate()


def rich_traceback():
    import rich.traceback

    rich.traceback.install()
    missing_module()


def hydra_job():
    import hydra

    del sys.argv[1:]
    hydra.main(version_base=None)(lambda _: missing_file())()


def jax_allocation():
    import jax.numpy

    jax.numpy.ones(1 << 45).block_until_ready()


def numpy_allocation():
    import numpy

    numpy.ones(1 << 47)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
