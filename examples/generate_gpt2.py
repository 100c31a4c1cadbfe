"""Continue a text with distilgpt2, by greedy decoding. Needs huggingface_hub and tokenizers."""

import argparse
import re

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import nn

REPOSITORY = "distilbert/distilgpt2"
# Each part of a published parameter name, and the part that replaces it in nn.GPT.
RENAMED_PARTS = {
    "transformer.": "", "wte.": "tokens.", "wpe.": "places.", "h.": "blocks.", "ln_f.": "norm.",
    "ln_1.": "norm1.", "attn.c_attn.": "self_attn.in_proj_", "attn.c_proj.": "self_attn.out_proj.",
    "ln_2.": "norm2.", "mlp.c_fc.": "linear1.", "mlp.c_proj.": "linear2.",
}  # fmt: skip


def load_model():
    state, pattern = {}, "|".join(map(re.escape, RENAMED_PARTS))
    for name, tensor in nn.load(hf_hub_download(REPOSITORY, "model.safetensors")).items():
        if not name.endswith(".attn.bias"):  # that is the causal mask
            is_transposed = ".c_" in name and tensor.ndim == 2  # GPT-2 stores a linear layer's weight as (in, out)
            state[re.sub(pattern, lambda match: RENAMED_PARTS[match[0]], name)] = tensor.T if is_transposed else tensor
    model = nn.GPT(vocab_size=50257, context=1024, width=768, layers=6, heads=12).eval()
    for block in model.blocks:
        block.activation = nn.GELU(approximate="tanh")
    model.load_state_dict(state)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The derivative of a function is")
    parser.add_argument("--count", type=int, default=40, help="the number of tokens to generate")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    prompt_tokens = tokenizer.encode(options.prompt).ids or [tokenizer.token_to_id("<|endoftext|>")]
    (tokens,) = load_model().generate([prompt_tokens], options.count, temperature=0).tolist()
    print(tokenizer.decode(tokens))
    print("tokens:", *tokens)
