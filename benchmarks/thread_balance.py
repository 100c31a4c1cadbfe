"""Count how each compiled step's kernels would split among more threads than this machine has. Nothing is timed.

python benchmarks/thread_balance.py 16 [--only cnn gpt] [--kernels]
"""

import argparse
import math
from collections import Counter

import contenders
import models

from autograd_core.backends.cpu.runtime import thread_pool

MODELS = models.TRAINING | models.ODD | models.LARGER
FLOPS_PER_BYTE = 4  # a core does about as many in the time that it takes to move one byte


def estimate_work(launch):
    return launch.flops or FLOPS_PER_BYTE * sum(array.nbytes for array in launch.arrays if array.itemsize > 1)


def count_balance(model, thread_count):
    """Return the share of work in kernels with one chunk, the share of threads that are busy, and the idle work."""
    step = contenders.make_our_step(model, compiled="step")
    step(), step()
    launches = step.run._executables[0]._command_buffer.launches
    total_work, serial_work, idle_work = sum(map(estimate_work, launches)), 0, Counter()
    for launch in launches:
        work, chunk_count = estimate_work(launch), max(launch.chunk_count, 1)
        serial_work += work * (chunk_count == 1)
        slot_count = math.ceil(chunk_count / thread_count) * thread_count
        idle_work[f"{launch.label}, {chunk_count} chunks"] += work * (slot_count / chunk_count - 1) / total_work
    return serial_work / total_work, 1 / (1 + idle_work.total()), idle_work


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("thread_count", type=int)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--kernels", action="store_true", help="list the kernels that leave the most threads idle")
    options = parser.parse_args()
    thread_pool.THREAD_COUNT = options.thread_count  # before the kernels import it
    print("| workload | serial work | threads busy |\n| --- | --- | --- |")
    for name in options.only:
        serial_share, busy_share, idle_work = count_balance(MODELS[name], options.thread_count)
        print(f"| {name} | {serial_share:.1%} | {busy_share:.0%} |", flush=True)
        for label, share in idle_work.most_common(5) if options.kernels else ():
            print(f"    {share:6.1%}  {label}")


if __name__ == "__main__":
    main()
