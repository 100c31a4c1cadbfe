"""The examples that use published weights."""

import numpy as np
import torch
from PIL import Image

import nn
from tests.helpers.paths import ROOT
from tests.helpers.subprocesses import run_python


def read_metric(output, name):
    return output.rpartition(f"{name}: ")[2].splitlines()[0]


def test_resnet_is_finetuned_on_image_directory_and_exported(tmp_path, cifar_path, resnet_path):
    (images, labels), _ = nn.datasets.cifar10(cifar_path)
    for label, name in (1, "automobile"), (6, "frog"), (8, "ship"):
        (directory := tmp_path / "images" / name).mkdir(parents=True)
        for index, image in enumerate(images[labels == label][:100]):
            pixels = np.uint8(image.transpose(1, 2, 0) * 255)
            Image.fromarray(pixels).resize((40 + index % 9, 40)).save(
                directory / f"{index}.{('png', 'JPG')[index % 2]}"
            )
    options = "--size", "64", "--epochs", "2", "--output", tmp_path / "resnet.onnx"
    output = run_python(ROOT / "examples/finetune_resnet.py", tmp_path / "images", *options)
    assert float(read_metric(output, "test error")) < 0.25  # chance is 0.67
    assert float(read_metric(output, "largest difference in ONNX")) < 1e-4


def test_distilgpt2_generates_the_greedy_tokens_of_transformers():
    from transformers import GPT2LMHeadModel, GPT2TokenizerFast

    prompt, repository = "In 1986, Rumelhart and Hinton showed that", "distilbert/distilgpt2"
    output = run_python(ROOT / "examples/generate_gpt2.py", prompt, "--count", "16")
    inputs = GPT2TokenizerFast.from_pretrained(repository)(prompt, return_tensors="pt")
    with torch.no_grad():
        (expected,) = GPT2LMHeadModel.from_pretrained(repository).generate(**inputs, max_new_tokens=16, do_sample=False)
    assert list(map(int, read_metric(output, "tokens").split())) == expected.tolist()
    assert len(expected) == inputs.input_ids.numel() + 16
