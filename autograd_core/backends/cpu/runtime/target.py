"""Describes the target processor, and compiles LLVM IR to its machine code."""

import ctypes
import os
import sys
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    register_count: int
    has_slow_masked_stores: bool = False  # about 12 cycles each, as with AVX2 on AMD
    has_amx: bool = False  # matrix units for bfloat16


def _request_amx() -> bool:
    """Ask Linux for the use of AMX's registers, with arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)."""
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*map(ctypes.c_long, (158, 0x1023, 18))) == 0


@cache
def get_host_target() -> Target:
    """Return the host processor's Target. AUTOGRAD_CORE_KERNELS=avx2 or avx512 restricts it to those instructions."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    is_amd = bool(features.get("sse4a"))
    restriction = os.environ.get("AUTOGRAD_CORE_KERNELS")
    if features.get("avx2") and restriction == "avx2":
        return Target(triple, "x86-64-v3", "", 32, 16, is_amd)
    if triple.startswith("x86"):
        vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx2") else 16
        return Target(
            triple,
            cpu,
            features.flatten(),
            vector_bytes,
            32 if vector_bytes == 64 else 16,
            is_amd and vector_bytes == 32,
            bool(features.get("amx-bf16")) and vector_bytes == 64 and restriction != "avx512" and _request_amx(),
        )
    return Target(triple, cpu, features.flatten(), 16, 32)


def _create_target_machine(target: Target) -> Any:
    llvm_target = llvm.Target.from_triple(target.triple)
    return llvm_target.create_target_machine(cpu=target.cpu, features=target.features, opt=2, jit=True)


# Shared by all kernels, because each allocates 1 MB of tables on first use.
_get_target_machine = cache(_create_target_machine)


def emit_object_code(module: ir.Module, target: Target) -> bytes:
    target_machine = _get_target_machine(target)
    with llvm.parse_assembly(str(module)) as parsed:
        parsed.triple, parsed.data_layout = target.triple, str(target_machine.target_data)
        # Kernels are already tiled and vectorized, so a few cheap passes suffice.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(parsed, llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options(speed_level=1)))
        return target_machine.emit_object(parsed)


def compile_module(module: ir.Module) -> Any:
    """Return the execution engine that owns the machine code of `module`. The code is freed with the engine."""
    target = get_host_target()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _create_target_machine(target))
    engine.add_object_file(llvm.ObjectFileRef.from_data(emit_object_code(module, target)))
    engine.finalize_object()
    return engine


def compile_persistent_function(module: ir.Module, name: str) -> int:
    """Compile `module`, and return the address of its function `name`.

    The code is never freed, because a kernel that calls it may outlive any cache entry.
    """
    engine = compile_module(module)
    address = engine.get_function_address(name)
    engine.detach()
    return address
