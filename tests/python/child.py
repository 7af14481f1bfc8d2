"""Runs a script in a process of its own, which it may signal, fork or end."""

import subprocess
import sys
import textwrap

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import tegula as tg

signal.signal(signal.SIGINT, signal.default_int_handler)
device = tg.device(sys.argv[1], threads=2)

def delay_of_interrupt(work, after=0.5, number=signal.SIGINT):
    sent = []
    threading.Timer(after, lambda: (sent.append(time.monotonic()), os.kill(os.getpid(), number))).start()
    try:
        work()
    except KeyboardInterrupt:
        return time.monotonic() - sent[0]
    raise AssertionError("the work ended by itself")

def keep_computing(work):
    def loop():
        while True:
            work()
    threading.Thread(target=loop, daemon=True).start()
"""


def run(script, device="cpu"):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(script), device]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    return result.stdout
