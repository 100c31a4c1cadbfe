"""The report of a compiled function: which calls ran eagerly and why, and a profile of the latest program."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autograd_core.backends.dispatch import cpu_kernels, try_kernel
from autograd_core.compiler.runtime.executable import Executable

MAX_KERNEL_ROWS = 15


class Report:
    """The call counts and kernel timings of a compiled function, which print as a table.

    Attributes:
        name: The name of the function.
        programs: The number of cached programs.
        replayed: The number of calls that ran a program.
        eager: The number of calls that ran eagerly, by reason.
        passes: The text of the latest program after each pass, by pass name.
        backward: The reports of the programs that run when `backward()` reaches a result of the latest program.
    """

    def __init__(
        self, function: Callable[..., Any], executables: Sequence[Executable], replayed: int, eager: Mapping[str, int]
    ) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self.programs, self.replayed, self.eager = len(executables), replayed, dict(eager)
        self._latest = executables[0] if executables else None
        self.passes = {name: str(program) for name, program in self._latest.passes.items()} if self._latest else {}
        segments = self._latest.segments if self._latest else []
        self.backward = [segment.backward.report() for segment in reversed(segments)]

    def __repr__(self) -> str:
        programs = f"{self.programs} program{'s' * (self.programs != 1)}"
        lines = [f"{self.name}: {self.replayed} calls replayed from {programs}, {sum(self.eager.values())} run eagerly"]
        lines += [f"  eager ×{count}: {reason}" for reason, count in self.eager.items()]
        lines += _format_profile(self._latest) if self._latest else []
        return "\n\n".join(["\n".join(lines), *(str(x) for x in self.backward if x.replayed or x.eager)])


def _format_profile(executable: Executable) -> list[str]:
    seconds: dict[str, float] = defaultdict(float)
    flops, counts = Counter[str](), Counter(label for label, _ in executable.kernels)
    for (label, flop_count), duration in zip(executable.kernels, executable.kernel_seconds):
        seconds[label] += duration
        flops[label] += flop_count
    total_seconds = sum(seconds.values()) + executable.python_seconds
    peak_flops = try_kernel(cpu_kernels.measure_peak_flops) if flops.total() else 0

    def format_row(label: str, duration: float, flop_count: int = 0) -> str:
        utilization = f"{flop_count / duration / peak_flops:.0%}" if flop_count else ""
        return f"{duration * 1e6:10.1f} {duration / total_seconds:6.0%} {utilization:>8}  {label}"

    labels = sorted(seconds, key=lambda label: -seconds[label])
    lines = ["", "        µs  share  of peak"]
    for label in labels[:MAX_KERNEL_ROWS]:
        counted_label = label if counts[label] == 1 else f"{label} ×{counts[label]}"
        lines.append(format_row(counted_label, seconds[label], flops[label]))
    if omitted := labels[MAX_KERNEL_ROWS:]:
        omitted_count = sum(counts[label] for label in omitted)
        lines.append(format_row(f"{omitted_count} other kernels", sum(seconds[label] for label in omitted)))
    op_names = ", ".join(sorted(executable.python_op_names))
    python_label = f"Python, and {executable.array_library} for {op_names}" if op_names else "Python"
    lines.append(format_row(python_label, executable.python_seconds))
    peak_note = f" (the machine's float32 peak is {peak_flops / 1e9:.0f} GFLOP/s)" if peak_flops else ""
    return [*lines, format_row(f"all{peak_note}", total_seconds, flops.total())]
