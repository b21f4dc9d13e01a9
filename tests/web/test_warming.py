import subprocess
import sys

SCRIPT = """
import sys, threading
from tilescore.web import app, warming
print("numba" in sys.modules)
warming.begin()
for thread in threading.enumerate()[1:]:
    thread.join()
print("numba" in sys.modules)
"""


def test_kernels_are_loaded_for_the_first_page_and_not_before():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)

    assert (done.stdout.split(), done.stderr) == (["False", "True"], "")
