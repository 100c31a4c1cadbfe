"""`compile` turns a function into one program of native kernels. It has no derivative rules: it traces backward too.

A call that matches no cached program (compiled.py) goes through these passes, in this order (pipeline.py). The program
is a list of instructions (ir.py), and `compile(f).report().passes[name]` shows it after each named pass.

    name      module                      job
    trace     trace/                      run the function once on proxies; record instructions, guards and effects
    simplify  passes/simplify.py          remove dead code and common subexpressions; apply peephole rewrites
              passes/attention.py         replace attention that is written op by op with the fused op
              passes/slice_gradients.py   merge each sum of slice gradients into one instruction
              cpu/mask_lowering.py        recompute each `where` condition inside the kernel that uses it
    schedule  passes/schedule.py          assign each instruction to a kernel or to Python; order them in phases
    fuse      passes/fuse.py              group elementwise instructions and sums into fused kernels
              passes/saved_values.py      move work between them, so that an activation stores fewer arrays
    lower     cpu/lowering.py             record the kernel launches, and choose memory layouts
              cpu/epilogue_fusion.py      attach a fused kernel to the GEMM that produces its operand
    buffers   cpu/memory_planning.py      assign each buffer a slot or an arena offset
              cpu/weight_cache.py         in inference, keep packed and transformed weights between calls
    emit      runtime/, cpu/emitter.py    generate the Python function that checks the guards and runs the program

A program with GPU tensors shares `trace` and `simplify`. Then cuda/ does its own `schedule`, `lower` and `emit`, and
adds the CUDA code as `source`; fusion and memory planning happen in backends/cuda.
"""

from autograd_core.backends.trace_state import run_eagerly
from autograd_core.compiler.collective import exchange
from autograd_core.compiler.compiled import Compiled, compile

__all__ = ["Compiled", "compile", "exchange", "run_eagerly"]
