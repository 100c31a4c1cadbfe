"""Greedy generation with distilgpt2 and a key-value cache. A step continues the prompt by `TOKEN_COUNT` tokens."""

import runpy
import zlib
from pathlib import Path

import numpy as np

REPOSITORY = "distilbert/distilgpt2"
PROMPT = [464, 27255, 286, 257, 2163, 318]  # "The derivative of a function is"
TOKEN_COUNT = 32
WEIGHT_COUNT = 81_126_144  # those that each token reads: all but the position embedding
STREAM_COUNT, PREFETCH_DISTANCE = 8, 512  # one stream does not saturate a core's memory bandwidth


def _compute_checksum(tokens):
    """Small, so that two different checksums are never within the tolerance for losses."""
    return zlib.crc32(str(tokens.tolist()).encode()) % 997


def make_our_step(_):
    model = runpy.run_path(Path(__file__).parents[1] / "examples/generate_gpt2.py")["load_model"]()
    return lambda: _compute_checksum(model.generate([PROMPT], TOKEN_COUNT, temperature=0))


def make_transformers_step(_):
    import torch
    from transformers import GPT2LMHeadModel

    model, prompt = GPT2LMHeadModel.from_pretrained(REPOSITORY).eval(), torch.tensor([PROMPT])
    options = {"max_new_tokens": TOKEN_COUNT, "do_sample": False, "pad_token_id": model.config.eos_token_id}
    generate = torch.inference_mode(model.generate)
    return lambda: _compute_checksum(generate(prompt, attention_mask=torch.ones_like(prompt), **options))


def make_memory_step(_):
    """Only read as many bytes as a step's weights have, on all the cores. The step has no result to compare."""
    from autograd_core.backends.cpu.builder import Chunk, Int, Pointer, Variable, get_lane_count
    from autograd_core.backends.cpu.runtime.launch import Kernel, choose_chunk_count

    @Kernel
    def sum_streams(chunk: Chunk, thread: Int, x: Pointer, out: Pointer, stream_size: Int) -> None:
        totals = [Variable(0.0) for _ in range(STREAM_COUNT)]
        for index in chunk.emit_loop(stream_size // get_lane_count()):
            for stream, total in enumerate(totals):
                source = x + (stream * stream_size + index * get_lane_count())
                source.prefetch(PREFETCH_DISTANCE)
                total.value = total.value + source.load()
        out.store_scalar(chunk, sum(total.value for total in totals))

    x, chunk_count = np.ones(WEIGHT_COUNT, np.float32), choose_chunk_count(WEIGHT_COUNT, 1)
    x, out = x[-x.ctypes.data % 64 // x.itemsize :], np.empty(chunk_count, x.dtype)

    def step():
        for _ in range(TOKEN_COUNT):
            sum_streams(x.dtype, chunk_count, x, out, len(x) // STREAM_COUNT // 16 * 16)

    return step


CONTENDERS = {"ours": make_our_step, "transformers": make_transformers_step, "memory": make_memory_step}
