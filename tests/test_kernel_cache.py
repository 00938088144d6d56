import os

from tests.helpers import finish, python, write

KERNEL = """
from cgfast.kernels import cached
from cgfast.pretend_helper import number

@cached
def answer():
    return number()
"""
SCRIPT = """
import cgfast
cgfast.__path__.append(".")
from cgfast.pretend_kernel import answer
print(answer())
"""


def test_a_kernel_is_compiled_again_only_when_what_it_calls_changes(tmp_path):
    def run():
        return finish(python("-B", "-c", SCRIPT, cwd=tmp_path)).splitlines()

    def write_helper(number):
        source = f"from cgfast.kernels import inner\n@inner\ndef number():\n    return {number}\n"
        os.utime(write(tmp_path / "pretend_helper.py", source), (4e9 + number,) * 2)

    write(tmp_path / "pretend_kernel.py", KERNEL)
    write_helper(1)
    notice, answer = run()
    assert "compiling" in notice and answer == "1" and run() == ["1"]
    write_helper(2)
    assert run() == [notice, "2"]
