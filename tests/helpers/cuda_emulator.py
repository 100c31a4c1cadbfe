"""Runs generated CUDA C on the host: the C++ compiler builds it, and each thread of a block is a fiber.

Shared memory is initialized to NaN and blocks run in reverse order, to expose kernels that depend on either.
"""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from autograd_core.backends.cuda import blas, driver
from autograd_core.backends.cuda.nodes import BLOCK_SIZE

CACHE_DIRECTORY = Path(tempfile.gettempdir(), f"autograd-core-emulator-{os.getuid()}")
RUNTIME = f"""
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>
enum {{ COUNT = {BLOCK_SIZE}, STACK = 1 << 17 }};
struct Dim {{ unsigned x; }} threadIdx, blockIdx;
static jmp_buf scheduler, fibers[COUNT];
static void (*entry)(const void*);
static const void* arguments;
static unsigned finished_count;
long long exchanged[COUNT];
void __syncthreads() {{ if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1); }}
static void run_fiber() {{ for (;;) {{ __syncthreads(); entry(arguments); finished_count++; }} }}
__attribute__((constructor)) static void create_fibers() {{
  static ucontext_t context;
  for (threadIdx.x = 0; threadIdx.x < COUNT; threadIdx.x++) {{
    getcontext(&context);
    context.uc_stack = {{.ss_sp = malloc(STACK), .ss_size = STACK}};
    makecontext(&context, run_fiber, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }}
}}
extern "C" int launch(void (*kernel)(const void*), const void* packed, unsigned block_count) {{
  entry = kernel, arguments = packed;
  for (blockIdx.x = block_count; blockIdx.x--;) {{
    for (finished_count = 0; !finished_count;)
      for (threadIdx.x = 0; threadIdx.x < COUNT; threadIdx.x++)
        if (!_setjmp(scheduler)) _longjmp(fibers[threadIdx.x], 1);
    if (finished_count != COUNT) return 1;
  }}
  return 0;
}}
"""
UNARY = "exp expm1 log log2 log10 log1p sqrt floor ceil trunc rint sin cos tan sinh cosh tanh erf erfc fabs lgamma"
MATH_FUNCTIONS = dict.fromkeys(f"{UNARY} exp2 asin acos atan asinh acosh atanh".split(), 1)
MATH_FUNCTIONS |= dict.fromkeys(["pow", "atan2", "fmax", "fmin", "fmod", "hypot", "copysign"], 2) | {"fma": 3}
HEADER = "".join(
    f'extern "C" {c_type} {name}{suffix}({", ".join([c_type] * count)}) noexcept;\n'
    for name, count in MATH_FUNCTIONS.items()
    for c_type, suffix in [("float", "f"), ("double", "")]
)
HEADER += """
#define __global__
#define __device__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define __cvta_global_to_generic(address) (void*)(address)
#define __int_as_float(bits) __builtin_bit_cast(float, (int)(bits))
#define __longlong_as_double(bits) __builtin_bit_cast(double, (long long)(bits))
#define __umulhi(a, b) (unsigned)((unsigned long long)(a) * (b) >> 32)
#define atomicAdd(address, value) (*(address) += (value))
extern struct Dim { unsigned x; } threadIdx, blockIdx;
extern long long exchanged[];
void __syncthreads();
template <class T> T __shfl_xor_sync(unsigned, T value, unsigned distance) {
  *(T*)&exchanged[threadIdx.x] = value;
  __syncthreads();
  value = *(T*)&exchanged[threadIdx.x ^ distance];
  __syncthreads();
  return value;
}
"""
FOOTER = 'extern "C" void enter(const void* packed) { kernel(*(const Arguments*)packed); }'
THREAD_DECLARATION = "const unsigned thread = threadIdx.x;"
POISON_SHARED = "if (!thread) __builtin_memset(shared, 255, sizeof shared);"
OPTIONS = (
    "-x c++ -std=c++20 -O1 -shared -fPIC -pipe -fwrapv -fno-strict-aliasing -ffp-contract=off -U_FORTIFY_SOURCE -w"
)

sources = set()  # of every kernel that was loaded
_captured = None


def build_library(source, *options):
    path = CACHE_DIRECTORY / f"{hashlib.sha256((OPTIONS + source).encode()).hexdigest()}.so"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
            command = ["c++", *OPTIONS.split(), *options, "-o", f"{directory}/library", "-"]
            process = subprocess.run(command, input=source, text=True, capture_output=True)
            assert process.returncode == 0, process.stderr + source
            os.replace(f"{directory}/library", path)
    return path


@cache
def load_runtime():
    return ctypes.PyDLL(build_library(RUNTIME), os.RTLD_GLOBAL)  # PyDLL holds the GIL: the fibers are global


@cache
def load_kernel(source):
    sources.add(source)
    load_runtime()
    source = source.replace(THREAD_DECLARATION, THREAD_DECLARATION + POISON_SHARED)
    return ctypes.CDLL(build_library(HEADER + source + FOOTER, "-nostdlib")).enter


def enqueue(function):
    function() if _captured is None else _captured.append(function)


def launch(kernel, block_count, arguments):
    assert len(arguments) <= 4096, "CUDA limits a kernel's arguments"

    def run_kernel():
        assert not load_runtime().launch(kernel, arguments, block_count), "some threads skipped a barrier"

    enqueue(run_kernel)


def capture_graph(make_launches):
    global _captured
    functions = _captured = []
    try:
        make_launches()
    finally:
        _captured = None
    return SimpleNamespace(launch=lambda: [function() for function in functions])


def view_memory(address, shape, dtype):
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * byte_count).from_address(address))


def multiply_matrices(dtype, sizes, is_transposed, a, b, out):
    count, m, n, k = sizes
    left = view_memory(a, (count, k, m), dtype).mT if is_transposed[0] else view_memory(a, (count, m, k), dtype)
    right = view_memory(b, (count, n, k), dtype).mT if is_transposed[1] else view_memory(b, (count, k, n), dtype)
    enqueue(lambda: np.matmul(left, right, out=view_memory(out, (count, m, n), dtype)))


def install(monkeypatch):
    monkeypatch.setattr(driver, "get_device_properties", lambda: driver.DeviceProperties(90, 132))
    monkeypatch.setattr(driver, "launch_overlapping", launch)
    for function in (load_kernel, launch, capture_graph):
        monkeypatch.setattr(driver, function.__name__, function)
    monkeypatch.setattr(blas, "multiply_matrices", multiply_matrices)
    monkeypatch.setattr(blas, "load_library", lambda: None)
