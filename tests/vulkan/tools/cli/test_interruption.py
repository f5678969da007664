import signal

from tests.processes import run_python

# The signal comes during a call that does not return to Python, as a long pass or a pipeline's build may not.
SCRIPT = """
import ctypes, os, signal, sys, threading
from targets.vulkan.api import functions as api
from targets.vulkan.tools import cli

place = sys.argv.pop()

def stuck(_):
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        if place == "C":
            mutex = ctypes.create_string_buffer(128)
            for _ in range(2):
                ctypes.CDLL(None).pthread_mutex_lock(mutex)
        threading.Thread(target=threading.Event().wait).start()
        threading.Event().wait()
    finally:
        print("unwound")

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(60)
api.device_info = stuck
cli.main()
"""


def outcome(place, folder):
    result = run_python("-c", SCRIPT, "devices", place, folder=folder)
    return result.returncode, result.stdout, result.stderr


def test_ctrl_c_ends_a_call_that_never_returns(tmp_path):
    assert outcome("C", tmp_path) == (128 + signal.SIGINT, "", "")


def test_ctrl_c_unwinds_and_waits_for_no_thread(tmp_path):
    assert outcome("Python", tmp_path) == (128 + signal.SIGINT, "unwound\n", "")
