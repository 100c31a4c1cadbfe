"""A pytest plugin that runs kernels on the host with AArch64's vector width and also cross-compiles them."""

import importlib
import pkgutil
from unittest.mock import patch

import llvmlite.binding as llvm

from autograd_core.backends import cpu
from autograd_core.backends.cpu.runtime import target

ARM = target.Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32)
HOST_AS_ARM = target.get_host_target()._replace(
    vector_bytes=ARM.vector_bytes, register_count=ARM.register_count, has_slow_masked_stores=False, has_amx=False
)
target.get_host_target = lambda: HOST_AS_ARM  # before any kernel module imports that name
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
modules = [importlib.import_module(info.name) for info in pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}.")]
launch, pool = cpu.runtime.launch, cpu.runtime.thread_pool
unbuilt_kernels = {obj.body for module in modules for obj in vars(module).values() if isinstance(obj, launch.Kernel)}
write_module = launch.build_module


def build_for_arm(module):
    assert target.emit_object_code(module, ARM)[18:20] == b"\xb7\0"  # e_machine in the ELF header


def write_and_build_module(body, *arguments):
    build_for_arm(module := write_module(body, *arguments))
    unbuilt_kernels.discard(body)
    return module


launch.build_module = write_and_build_module
with patch.object(pool, "get_host_target", lambda: ARM):
    build_for_arm(pool.build_module())


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"never built: {sorted(body.__name__ for body in unbuilt_kernels)}")
