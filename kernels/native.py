"""LLVM IR in, a callable address out, by way of object code that can be cached."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm


@functools.cache
def cpu() -> tuple[str, str]:
    """The name and the features of the processor that code is compiled for."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def vector_bytes() -> int:
    features = cpu()[1].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=name, features=features, opt=2, jit=True)


def compile_object(modules: Sequence[str]) -> tuple[bytes, list[str]]:
    """Link and optimise modules around `@kernel`. Also gives the symbols left undefined."""
    machine, context = _target_machine(), llvm.create_context()
    module, *others = parsed = [llvm.parse_assembly(text, context) for text in modules]
    for part in parsed:
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    for other in others:
        module.link_in(other)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != "kernel" and symbol.name[:5] != "llvm.":
            symbol.linkage = "internal"
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization, options.slp_vectorization = bool(others), False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    symbols = (*module.functions, *module.global_variables)
    undefined = [s.name for s in symbols if s.is_declaration and not s.name.startswith("llvm.")]
    return machine.emit_object(module), undefined


def load_object(code: bytes, symbols: dict[str, int], prototype: Any) -> Callable[..., int]:
    """`@kernel` as a ctypes function, which releases the GIL and keeps its code alive."""
    for name, address in symbols.items():
        llvm.add_symbol(name, address)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function = prototype(engine.get_function_address("kernel"))
    function.engine, function.address = engine, engine.get_function_address("kernel")
    return function
