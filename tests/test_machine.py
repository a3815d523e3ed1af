import subprocess
import sys

# In a subprocess, because the failure is a segmentation fault.
COLLECT_CYCLES = """
import ctypes, gc
from pipeline.machine import MachineCode

for index in range(40):
    code = MachineCode(f"define i32 @get_index() {{ ret i32 {index} }}")
    assert ctypes.CFUNCTYPE(ctypes.c_int32)(code.get_address("get_index"))() == index
    engine, code.cycle = code._engine if index % 2 else None, code
    try:
        MachineCode("define i32 @invalid() { %a = add i32 %a, 1 ret i32 %a }")
    except RuntimeError as error:
        error.cycle = error
    else:
        raise AssertionError("invalid IR was accepted")
    del code
    gc.collect()
    assert engine is None or engine.closed
"""


def test_machine_code_in_a_reference_cycle_is_freed_without_a_crash():
    process = subprocess.run([sys.executable, "-c", COLLECT_CYCLES], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
