"""Compile the loops to one object file that needs nothing but the C library."""

import sys

import llvmlite.binding as llvm
import numba

from pipeline.machine import host_machine
from pipeline.samplers import layout
from pipeline.samplers.loops.ascent import ascend
from pipeline.samplers.loops.batch import evaluate_batch
from pipeline.samplers.loops.chain import advance_chain
from pipeline.samplers.loops.primitives import RUNTIME_FREE, StructType

_ENTRY_POINTS = {advance_chain: layout.Chain, ascend: layout.Ascent, evaluate_batch: layout.Batch}
_C_LIBRARY = ("llvm.", "exp", "log", "pow", "sqrt", "mem")


def object_code() -> bytes:
    machine = host_machine()
    module = llvm.parse_assembly("")
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for entry, structure in _ENTRY_POINTS.items():
        signature = numba.void(StructType(structure), numba.int64)
        compiled = numba.cfunc(signature, **RUNTIME_FREE)(entry)
        part = llvm.parse_assembly(compiled.inspect_llvm())
        part.get_function(compiled.native_name).name = entry.__name__
        module.link_in(part)

    # Once the rest is private, LLVM can prove that nothing raises, and drops Numba's calls into Python.
    exported = {entry.__name__ for entry in _ENTRY_POINTS}
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name not in exported:
            symbol.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_interleaving = False  # most loops here run a few times
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)

    missing = [f.name for f in module.functions if f.is_declaration and not f.name.startswith(_C_LIBRARY)]
    if missing:
        raise RuntimeError(f"The samplers' loops depend on Numba's runtime: {', '.join(missing)}")
    return machine.emit_object(module)


if __name__ == "__main__":
    sys.stdout.buffer.write(object_code())
