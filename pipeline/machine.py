"""LLVM's target for this processor, and the owner of the code that the compiler and the samplers load."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack

import llvmlite.binding as llvm


def processor() -> tuple[str, str, str]:
    """Its triple, name and features."""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def host_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = processor()
    return llvm.Target.from_triple(triple).create_target_machine(cpu=name, features=features, opt=2, jit=True)


class MachineCode:
    """Loads LLVM IR. Its addresses are valid while this object is alive.

    It owns a context, a module and an engine, and frees them in reverse order. llvmlite's own finalisers
    run in any order when they are part of a reference cycle, and an engine outliving its context crashes.
    """

    def __init__(
        self,
        ir_text: str = "",
        *,
        optimize: Callable[[llvm.ModuleRef, llvm.TargetMachine], None] | None = None,
        object_code: bytes | None = None,
    ) -> None:
        with ExitStack() as resources:
            machine = resources.enter_context(host_machine())
            context = resources.enter_context(llvm.create_context())
            module = resources.enter_context(llvm.parse_assembly(ir_text, context))
            with machine.target_data as target_data:
                module.triple, module.data_layout = machine.triple, str(target_data)
            module.verify()  # raises, where code generation would abort the process
            if optimize:
                optimize(module, machine)
                module.verify()
            self._engine = resources.enter_context(llvm.create_mcjit_compiler(module, machine))
            if object_code is not None:
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
            self._engine.finalize_object()
            # Not at exit, when a daemon thread may still be running the code.
            weakref.finalize(self, resources.pop_all().close).atexit = False

    def get_address(self, function_name: str) -> int:
        return self._engine.get_function_address(function_name)
