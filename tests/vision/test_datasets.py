"""The image datasets, on torchvision's directory layouts and on photographs as people keep them."""

import os
import pickle
import shutil
import tracemalloc
import unicodedata

import numpy as np
import pytest
import torch
import torchvision.transforms.v2
from PIL import Image

import autograd_core as ag
import nn
from nn.vision import datasets, io, transforms
from nn.vision.transforms import v2
from tests.helpers.sample_files import CIFAR, FILES, IMAGES, write_files

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 3072), np.uint8)
CIFAR_NAMES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]


def encode_python2_batch(pixels, labels):
    """The opcodes of the official files, in which Python 2 wrote bytes as strings."""

    def encode_string(data):
        return b"T" + len(data).to_bytes(4, "little") + data

    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    array += b"(K\x01K%cM\x00\x0c\x86" % len(pixels) + dtype + b"\x89" + encode_string(pixels.tobytes()) + b"tb"
    return b"\x80\x02}(U\x04data" + array + b"U\x06labels](" + b"".join(b"K%c" % label for label in labels) + b"eu."


def write_pickled_cifar(root, encode=encode_python2_batch):
    files = {name: encode(rows, [n, 9, 0, 3]) for n, (name, rows) in enumerate(zip(CIFAR_NAMES, np.split(PIXELS, 6)))}
    files["batches.meta"] = pickle.dumps({"label_names": datasets.CIFAR10.classes})
    return write_files(root, files, "cifar-10-batches-py/{}")


@pytest.fixture
def cifar_root(tmp_path, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *arguments: True)
    return write_pickled_cifar(tmp_path)


@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST"])
@pytest.mark.parametrize("train", [True, False])
def test_mnist_matches_torchvision(tmp_path, name, train):
    write_files(tmp_path, FILES, name + "/raw/{}")
    actual, expected = (
        getattr(module, name)(tmp_path, train, download=False) for module in (datasets, torchvision.datasets)
    )
    assert [(image.mode, image.tobytes(), y) for image, y in actual] == [(x.mode, x.tobytes(), y) for x, y in expected]
    assert (actual.data.tolist(), actual.targets.tolist()) == (expected.data.tolist(), expected.targets.tolist())
    assert actual.class_to_idx == expected.class_to_idx


def test_mnist_is_not_confused_with_files_of_same_name(tmp_path, fashion_path):
    with pytest.raises(FileNotFoundError, match="download=True"):
        datasets.MNIST(write_files(tmp_path, FILES, "clothes/{}"))
    assert datasets.FashionMNIST(fashion_path, train=False).data.shape == (10000, 28, 28)


@pytest.mark.filterwarnings("ignore:.*align")
@pytest.mark.parametrize("train", [True, False])
def test_pickled_cifar_matches_torchvision(cifar_root, train):
    actual, expected = datasets.CIFAR10(cifar_root, train), torchvision.datasets.CIFAR10(cifar_root, train)
    assert np.array_equal(actual.data, expected.data)
    assert actual.targets == expected.targets


@pytest.mark.parametrize("protocol", [2, 4])
def test_cifar_pickled_by_python3_loads_from_archive(tmp_path, protocol):
    directory = write_pickled_cifar(
        tmp_path / "source", lambda x, y: pickle.dumps({b"data": np.asfortranarray(x), b"labels": y}, protocol)
    )
    shutil.make_archive(tmp_path / "data/cifar-10-python", "gztar", directory)
    assert np.array_equal(datasets.CIFAR10(tmp_path / "data").data.transpose(0, 3, 1, 2).ravel(), PIXELS[:20].ravel())


def test_pickled_code_does_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(ag.FileFormatError, match=r"data_batch_1.*mkdir"):
        datasets.CIFAR10(write_pickled_cifar(tmp_path, lambda x, y: pickle.dumps(Payload())))
    assert not (tmp_path / "created").exists()
    with pytest.raises(ag.FileFormatError, match="test_batch is truncated"):
        datasets.CIFAR10(write_pickled_cifar(tmp_path, lambda x, y: encode_python2_batch(x, y)[:-99]), train=False)


def test_download_writes_under_root_only_if_files_are_missing(tmp_path, monkeypatch):
    calls = []

    def fetch_dataset(name, directory):
        calls.append(name)
        if name == "mnist":
            return write_files(directory, FILES)
        shutil.make_archive(directory / "cifar-10-binary", "gztar", write_files(tmp_path / "source", CIFAR))

    monkeypatch.setattr(nn.datasets.downloads, "fetch_dataset", fetch_dataset)
    for _ in range(2):
        assert np.array_equal(datasets.MNIST(tmp_path / "data", download=True).data, IMAGES)
        assert datasets.CIFAR10(tmp_path / "data", download=True)[0][0].getpixel((0, 0)) == (255, 0, 51)
    assert calls == ["mnist", "cifar-10"]
    assert (tmp_path / "data/MNIST/raw").is_dir()


@pytest.mark.filterwarnings("ignore:.*align", "ignore:.*is deprecated")
@pytest.mark.parametrize(
    ("source", "is_vectorized"),
    [
        (
            "T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize([0.4] * 3, [0.2] * 3)",
            True,
        ),
        ("T.RandomVerticalFlip(0.3), T.RandomCrop((20, 36), 2, padding_mode='reflect'), T.ToTensor()", True),
        ("T.PILToTensor(), T.RandomCrop(40, pad_if_needed=True), T.RandomCrop(40), T.RandomCrop(9)", True),
        ("V.ToImage(), V.RandomCrop((32, 8)), V.ToDtype(L.float32, scale=True), V.Normalize([0.5], [0.5])", True),
        ("T.ToTensor(),", True),
        ("T.ToTensor(), T.Normalize(0.5, 0.5), T.RandomCrop(32, padding=4)", False),
        ("T.RandomCrop(32, padding=4, fill=128), T.Grayscale(), T.ToTensor(), T.Normalize(0.5, 2)", True),
        ("T.RandomRotation(9), lambda image: image.convert('F'), T.ToTensor(), T.Normalize(0.5, 2)", True),
    ],
)
def test_augmented_batches_match_torchvision(cifar_root, source, is_vectorized):
    results = []
    for library, module, T, V, loader_class in (
        (torch, torchvision.datasets, torchvision.transforms, torchvision.transforms.v2, torch.utils.data.DataLoader),
        (ag, datasets, transforms, v2, nn.DataLoader),
    ):
        library.manual_seed(0)
        dataset = module.CIFAR10(cifar_root, transform=T.Compose(eval(source, {"T": T, "V": V, "L": library})))
        results.append([np.asarray(part) for batch in loader_class(dataset, 8, shuffle=True) for part in batch])
    assert ag.rand(1).item() == torch.rand(1).item()
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6, strict=True)
    assert (dataset._try_load_batch([0]) is not None) == is_vectorized
    assert np.array_equal(dataset.data, datasets.CIFAR10(cifar_root).data)


def test_replaced_data_and_targets_are_used(tmp_path):
    dataset = datasets.MNIST(write_files(tmp_path, FILES, "MNIST/raw/{}"), transform=transforms.ToTensor())
    dataset.data, dataset.targets = dataset.data[dataset.targets > 0], [0.5, 1.5]
    for targets in dataset.targets, ag.tensor([4, 5]):
        dataset.targets = targets
        ((x, y),) = nn.DataLoader(dataset, 2)
        assert np.array_equal(x[:, 0], IMAGES[[0, 2]].astype("f") / 255)
        assert y.tolist() == np.asarray(targets).tolist()


def test_fake_data_matches_torchvision():
    actual, expected = (module.FakeData(5, (3, 6, 7), random_offset=2) for module in (datasets, torchvision.datasets))
    assert [(x.tobytes(), y) for x, y in actual] == [(x.tobytes(), y) for x, y in expected]


def save_photograph(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (4, 3), "red")).save(path, **options)
    return path


def test_image_folder_matches_torchvision(tmp_path):
    for index, name in enumerate(["b/2.png", "b/10.JPG", "b/a/1.bmp", "b/a-b/1.webp", "b/a/z/1.tif", "A/x.jpeg"]):
        save_photograph(tmp_path / name, Image.fromarray(PIXELS[: index + 2, :30].reshape(-1, 10, 3)))
    actual, expected = datasets.ImageFolder(tmp_path), torchvision.datasets.ImageFolder(tmp_path)
    assert (actual.samples, actual.class_to_idx) == (expected.samples, expected.class_to_idx)
    assert [image.tobytes() for image, _ in actual] == [image.tobytes() for image, _ in expected]


GRAY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("gray.png", Image.fromarray(GRAY)),
        ("alpha.PNG", Image.fromarray(GRAY).convert("RGBA")),
        ("gray-alpha.png", Image.fromarray(GRAY).convert("LA")),
        ("transparent.png", Image.merge("LA", [Image.new("L", (6, 4)), Image.fromarray(255 - GRAY)])),
        ("palette.gif", Image.fromarray(GRAY).convert("P")),
        ("cmyk.tif", Image.fromarray(GRAY).convert("CMYK")),
        ("cmyk.jpg", Image.fromarray(GRAY).convert("CMYK")),
        ("16-bit.png", Image.fromarray(GRAY.astype(np.uint16) * 257)),
        ("16-bit.pgm", Image.fromarray(GRAY.astype(np.uint16) * 257)),
        ("big-endian.tiff", Image.fromarray((GRAY.astype(np.uint16) * 256 + 128).astype(">u2"))),
        ("float.tif", Image.fromarray(GRAY.astype(np.float32) / 255)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_pixel_format_gives_same_rgb_image(tmp_path, name, image):
    save_photograph(tmp_path / "class" / name, image, quality=100) if "jpg" in name else save_photograph(
        tmp_path / "class" / name, image
    )
    ((loaded, _),) = datasets.ImageFolder(tmp_path)
    np.testing.assert_allclose(np.asarray(loaded, int), np.dstack([GRAY] * 3), atol=2 * ("jpg" in name))


def test_corrupt_color_profile_is_ignored(tmp_path):
    profile = bytes(16) + b"CMYK" + bytes(108)
    path = save_photograph(tmp_path / "a.jpg", Image.new("CMYK", (2, 2)), icc_profile=profile)
    assert io.load_image(path).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    upright, exif = GRAY.repeat(8, 0).repeat(8, 1), Image.Exif()
    exif[0x0112] = 6  # a viewer rotates the stored pixels clockwise
    path = save_photograph(tmp_path / f"a.{suffix}", Image.fromarray(np.rot90(upright)), exif=exif)
    assert abs(np.asarray(io.load_image(path), int)[..., 0] - upright).mean() < 2


def test_stray_files_are_ignored_and_accents_are_normalized(tmp_path):
    for form in "NFC", "NFD":
        root = tmp_path / form
        for name in "éclair/crème brûlée.JPEG", "fig/1.jpg", "fig/.thumbnails/1.jpg", ".ipynb_checkpoints/1.jpg":
            save_photograph(root / unicodedata.normalize(form, name))
        strays = "fig/._1.jpg", "fig/Thumbs.db", "fig/.DS_Store", "__MACOSX/fig/._1.jpg", "notes.txt", "fig/2.HEIC"
        write_files(root, dict.fromkeys(strays, b"\0\5\26\7"))
        (root / "fig/cycle").symlink_to(root)
        with pytest.warns(UserWarning, match=r"skipped 1 images.*2\.HEIC"):
            dataset = datasets.ImageFolder(root)
        assert (dataset.classes, [label for _, label in dataset]) == (["fig", "éclair"], [0, 1])


@pytest.mark.parametrize("length", [0, 20, 700])
def test_corrupt_image_is_named(tmp_path, length):
    path = save_photograph(tmp_path / "cat/bad.jpg", Image.fromarray(PIXELS))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ag.FileFormatError, match=r"cat/bad\.jpg"):
        list(nn.DataLoader(datasets.ImageFolder(tmp_path, transforms.ToTensor()), num_workers=int(length == 700)))


def test_missing_classes_and_images_raise(tmp_path):
    save_photograph(tmp_path / "1.jpg")
    with pytest.raises(FileNotFoundError, match="one per class"):
        datasets.ImageFolder(tmp_path)
    (tmp_path / "cat").mkdir()
    with pytest.raises(FileNotFoundError, match=r"\['cat'\].*allow_empty"):
        datasets.ImageFolder(tmp_path)


def test_batch_holds_one_full_size_image_at_a_time(tmp_path):
    for index in range(8):
        save_photograph(tmp_path / f"a/{index}.jpg", Image.new("RGB", (600 + index, 500)))
    pipeline = transforms.Compose([transforms.ToTensor(), transforms.CenterCrop(8)])
    loader = nn.DataLoader(datasets.ImageFolder(tmp_path, pipeline), 8)
    tracemalloc.start()
    ((x, _),) = loader
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.shape == (8, 3, 8, 8)
    assert peak_bytes < 3 * (600 * 500 * 3 * 4)


@pytest.mark.filterwarnings("ignore:The image decoding")
@pytest.mark.parametrize("mode", ["UNCHANGED", "RGB", "GRAY"])
def test_decode_image_matches_torchvision(tmp_path, mode):
    path = save_photograph(tmp_path / "a.png", Image.fromarray(PIXELS[:5, :28].reshape(5, 7, 4)))
    expected = torchvision.io.decode_image(str(path), mode)
    for source in path, ag.tensor(np.fromfile(path, np.uint8)):
        np.testing.assert_allclose(io.decode_image(source, mode).int(), expected, atol=mode == "GRAY")
