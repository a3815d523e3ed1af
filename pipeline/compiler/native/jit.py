"""LLVM IR to machine code for this processor."""

import ctypes
import hashlib
import threading
from collections import OrderedDict
from functools import partial

import llvmlite.binding as llvm

from pipeline.compiler.native.ir import Module
from pipeline.machine import MachineCode

_CACHED_MODULES = 64
_cache: OrderedDict[bytes, MachineCode] = OrderedDict()
_lock = threading.Lock()


def _compile_module(ir_text: str, symbols: dict[str, int]) -> MachineCode:
    for name, address in symbols.items():
        llvm.add_symbol(name, address)
    try:
        return MachineCode(ir_text, optimize=partial(_optimize_module, promote_arrays=True))
    except RuntimeError:  # LLVM 22 can misplace its merge of an array's vector stores
        return MachineCode(ir_text, optimize=partial(_optimize_module, promote_arrays=False))


def _optimize_module(module: llvm.ModuleRef, machine: llvm.TargetMachine, *, promote_arrays: bool) -> None:
    """The loops are already fused and vectorised, so LLVM has little left to do."""
    with (
        llvm.create_pipeline_tuning_options() as tuning,
        llvm.create_pass_builder(machine, tuning) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        passes.add_always_inliner_pass()
        if promote_arrays:
            passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)


def load(module: Module) -> MachineCode:
    """Data are no part of the text, so a model on new data of the same shapes finds its code here."""
    text = module.text()
    key = hashlib.sha256(text.encode()).digest()
    with _lock:
        _cache[key] = code = _cache.pop(key, None) or _compile_module(text, module.symbols)
        if len(_cache) > _CACHED_MODULES:
            _cache.popitem(last=False)
    return code


def address_of(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
