"""The image transforms, compared with torchvision's under the same seed."""

import random

import numpy as np
import pytest
import torch
import torchvision.transforms.v2
from PIL import Image
from sklearn.datasets import load_sample_image

import autograd_core as ag
from nn.vision import transforms, utils
from nn.vision.transforms import v2

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated", "ignore:Anti-alias option")
PIXELS = np.ascontiguousarray(load_sample_image("flower.jpg")[100:310:7, 150:440:7])  # 30×42
APIS = {"v1": (transforms, torchvision.transforms), "v2": (v2, torchvision.transforms.v2)}

TRANSFORMS = [
    "T.Resize(17)",
    "T.Resize((45, 20), T.InterpolationMode.BICUBIC)",
    "T.Resize(20, max_size=23, antialias=False)",
    "T.Resize([13, 50], Image.NEAREST)",
    "T.CenterCrop(21)",
    "T.CenterCrop((35, 39))",
    "T.FiveCrop(9)",
    "T.TenCrop((9, 12), vertical_flip=True)",
    "T.Pad(3)",
    "T.Pad((1, 2, 3, 4), fill=1)",
    "T.Pad((2, 5), padding_mode='reflect')",
    "T.Pad((2, 3, 4, 1), padding_mode='symmetric')",
    "T.Pad((2, -3, -4, 1), fill=1)",
    "T.Pad(2, padding_mode='edge')",
    "T.RandomCrop(24, padding=4)",
    "T.RandomCrop((30, 20))",
    "T.RandomCrop((30, 42))",
    "T.RandomCrop(36, pad_if_needed=True, fill=1)",
    "T.RandomHorizontalFlip()",
    "T.RandomVerticalFlip(0.7)",
    "T.RandomResizedCrop(16)",
    "T.RandomResizedCrop(16, scale=(0.99, 1), ratio=(0.2, 0.3))",
    "T.RandomRotation(40)",
    "T.RandomRotation((10, 170), T.InterpolationMode.BILINEAR, expand=True, fill=1)",
    "T.RandomRotation(90, center=(5, 9))",
    "T.RandomAffine(30, (0.1, 0.3), (0.7, 1.2), (-9, 9, 0, 20))",
    "T.RandomAffine(0, shear=15, interpolation=T.InterpolationMode.BILINEAR, center=(3, 4))",
    "T.RandomPerspective(p=0.8)",
    "T.ColorJitter(0.4, 0.4, 0.4)",
    "T.ColorJitter(hue=0.4)",
    "T.ColorJitter(brightness=1.5, saturation=(0, 0.2))",
    "T.Grayscale(3)",
    "T.RandomGrayscale(0.5)",
    "T.GaussianBlur((3, 7))",
    "T.RandomInvert()",
    "T.RandomSolarize(0.5)",
    "T.RandomAdjustSharpness(2)",
    "T.RandomAutocontrast()",
    "T.RandomApply([T.RandomCrop(9), T.RandomVerticalFlip()])",
    "T.RandomOrder([T.RandomCrop(20), T.Pad(1), T.RandomHorizontalFlip()])",
    "T.Lambda(lambda image: T.functional.adjust_gamma(image, 0.6, 0.9))",
    "T.Lambda(lambda image: T.functional.crop(image, -3, 30, 20, 20))",
]
EIGHT_BIT_TRANSFORMS = ["T.RandomPosterize(3)", "T.RandomEqualize()", "T.RandAugment(1)", "T.TrivialAugmentWide()"]


def make_image(library, image_type):
    if image_type in ("RGB", "L"):
        return Image.fromarray(PIXELS).convert(image_type)
    image = library.tensor(PIXELS).permute(2, 0, 1)
    return image if image_type == "uint8" else library.stack([image, image.flip(0)]) / 255


def run_in_both(source, api, image_type, call_count):
    """Yield our result and torchvision's for each call, and check that the generators stay in step."""
    results = []
    for library, T in zip((ag, torch), APIS[api]):
        library.manual_seed(1)
        random.seed(1)
        transform = eval(source, {"T": T, "L": library, "Image": Image})
        results.append([transform(make_image(library, image_type)) for _ in range(call_count)])
    assert ag.rand(1).item() == torch.rand(1).item()
    for pair in zip(*results):
        assert isinstance(pair[0], Image.Image) == isinstance(pair[1], Image.Image)
        actual, expected = (np.stack(x) if isinstance(x, tuple) else np.asarray(x) for x in pair)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        yield actual.astype(float), expected.astype(float)


@pytest.mark.parametrize("source", TRANSFORMS + EIGHT_BIT_TRANSFORMS)
def test_pil_result_matches_torchvision(source):
    tolerance = 1 if any(name in source for name in ("Blur", "Perspective", "Augment")) else 0
    for api, mode in ("v1", "RGB"), ("v1", "L"), ("v2", "RGB"):
        for actual, expected in run_in_both(source, api, mode, 60 if "Augment" in source else 6):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("source", "image_type"),
    [
        *((source, "float") for source in TRANSFORMS),
        *((source, "uint8") for source in TRANSFORMS + EIGHT_BIT_TRANSFORMS),
    ],
)
def test_tensor_result_matches_torchvision(source, image_type):
    # Nearest-neighbor warping may round a coordinate at a pixel boundary the other way.
    max_mismatch_fraction = 0.005 if any(name in source for name in ("Rotation", "Affine", "Augment")) else 0
    for actual, expected in run_in_both(source, "v1", image_type, 30 if "Augment" in source else 4):
        assert np.mean(abs(actual - expected) > (1 if image_type == "uint8" else 2e-5)) <= max_mismatch_fraction


@pytest.mark.parametrize(
    ("api", "source"),
    [
        ("v1", "T.ToTensor(), T.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))"),
        ("v1", "T.Grayscale(), T.ToTensor(), T.Normalize(L.tensor([0.5]), 2, inplace=True)"),
        ("v1", "T.ToTensor(), T.RandomErasing(0.8)"),
        ("v1", "T.ToTensor(), T.RandomErasing(value='random')"),
        ("v1", "T.ToTensor(), T.RandomErasing(value=(0.1, 0.2, 0.3)), T.ToPILImage()"),
        ("v1", "T.ToTensor(), T.ConvertImageDtype(L.uint8), T.ConvertImageDtype(L.int16)"),
        ("v1", "T.PILToTensor(), T.ToPILImage('HSV'), lambda image: image.convert('RGB')"),
        ("v1", "lambda image: image.convert('1'), T.Pad(2, padding_mode='constant'), T.ToTensor()"),
        ("v1", "lambda image: image.convert('P'), T.Pad(2, padding_mode='edge'), lambda image: image.convert('RGB')"),
        ("v1", "T.Pad(2, fill=(9, 99, 199)), T.RandomChoice([T.Pad(1), T.Pad(2), T.Pad(3)], [1, 2, 3])"),
        ("v2", "T.ToImage(), T.RandomCrop(20), T.ToDtype(L.float32, scale=True), T.ToPureTensor()"),
        ("v2", "T.ToTensor(), T.GaussianNoise()"),
        ("v2", "T.Grayscale(), T.ToImage(), T.RGB(), T.ToDtype(L.float64), T.Identity()"),
    ],
)
def test_pipeline_matches_torchvision(api, source):
    for actual, expected in run_in_both(f"T.Compose([{source}])", api, "RGB", 6):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def test_images_in_one_call_share_parameters_and_labels_are_unchanged():
    image, transform = Image.fromarray(PIXELS), v2.Compose([v2.RandomCrop(8), v2.RandomRotation(90)])
    first, target = transform(image, {"mask": image.copy(), "label": 3})
    assert (first.size, first.tobytes(), target["label"]) == ((8, 8), target["mask"].tobytes(), 3)
    images, labels = transform(ag.ones(2, 3, 9, 9), ag.arange(2))
    assert (images.shape, labels.tolist()) == ((2, 3, 8, 8), [0, 1])


@pytest.mark.parametrize("cls", [v2.MixUp, v2.CutMix])
def test_mixed_label_is_the_fraction_of_each_image(cls):
    images = ag.eye(3).reshape(3, 3, 1, 1).repeat(1, 1, 16, 20)  # image i has ones in channel i
    for _ in range(5):
        mixed, labels = cls(num_classes=3)(images, ag.arange(3))
        np.testing.assert_allclose(mixed.mean((2, 3)), labels, atol=1e-6)
    assert 0 < labels[0, 0] < 1


def test_tensor_transforms_are_differentiable():
    F = transforms.functional
    image = (ag.rand(3, 5, 6, dtype=ag.float64) * 0.5 + 0.25).requires_grad_()
    assert ag.gradcheck(lambda x: F.adjust_hue(F.rotate(F.resize(x, 4), 20, "bilinear", fill=0.5), 0.1), [image])


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 3, 4, 6), {"nrow": 3, "pad_value": 0.5}),
        ((4, 1, 4, 6), {"normalize": True, "padding": 0}),
        ((4, 3, 4, 6), {"normalize": True, "scale_each": True}),
        ((3, 4, 6), {"normalize": True, "value_range": (-1, 1)}),
        ((4, 6), {}),
    ],
)
def test_grid_and_saved_image_match_torchvision(shape, options, tmp_path):
    images = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = torchvision.utils.make_grid(torch.tensor(images), **options)
    np.testing.assert_allclose(utils.make_grid(ag.tensor(images), **options), expected, atol=1e-6)
    utils.save_image(ag.tensor(images, requires_grad=True), tmp_path / "actual.png", **options)
    torchvision.utils.save_image(torch.tensor(images), tmp_path / "expected.png", **options)
    assert (tmp_path / "actual.png").read_bytes() == (tmp_path / "expected.png").read_bytes()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("T.Resize(224, 224)", r"Resize\(\(224, 224\)\)"),
        ("T.Resize(0)(image)", "size must be positive integers, got 0"),
        ("T.Resize(8)(np.asarray(image))", "got ndarray; convert"),
        ("T.Compose([T.ToTensor])", r"write ToTensor\(\)"),
        ("T.Normalize(0.5, 0.5)(image)", r"apply ToTensor\(\) before"),
        ("T.Normalize([0.5] * 3, 0.5)(ag.ones(1, 2, 2))", r"3 and 1 values for shape \(1, 2, 2\)"),
        ("T.Normalize(0.5, 0)(ag.ones(1, 2, 2))", "std must not contain zero"),
        ("T.RandomCrop(50)(image)", r"size=\(50, 50\) exceeds.*\(30, 42\)"),
        ("T.RandomHorizontalFlip(50)", "p must be from 0 to 1, got 50"),
        ("T.ColorJitter(hue=0.6)", "hue.*got 0.6"),
        ("T.RandomRotation(-5)", "degrees.*got -5"),
        ("T.ToDtype(ag.float32)(image)", "apply ToImage"),
        ("T.RandomCrop(2)(ag.ones(3, 4, 4), ag.ones(4, 4))", "several tensors"),
        ("T.MixUp()(ag.ones(2, 3, 4, 4), ag.arange(2))", "num_classes"),
    ],
)
def test_invalid_use_raises(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eval(source, {"T": v2, "ag": ag, "np": np, "image": Image.fromarray(PIXELS)})
