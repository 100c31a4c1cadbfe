"""Datasets with one subdirectory per class. Files are listed at construction, and read when they are indexed."""

import os
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nn.vision.datasets.base import OptionalTransform, VisionDataset
from nn.vision.io import load_image

IMG_EXTENSIONS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".ppm", ".pgm", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif",
)  # fmt: skip
UNSUPPORTED_IMAGE_EXTENSIONS = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf")
METADATA_DIRECTORIES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
SPLIT_NAMES = {"train", "val", "valid", "validation", "test"}

default_loader = pil_loader = load_image


def _is_metadata(name: str) -> bool:
    return name.startswith(".") or name in METADATA_DIRECTORIES


def _list_class_directories(root: Any) -> list[tuple[str, str]]:
    """Return (class name, path) pairs. macOS decomposes accents, which would change the order and so the labels."""
    with os.scandir(root) as entries:
        directories = [entry for entry in entries if entry.is_dir() and not _is_metadata(entry.name)]
    return sorted((unicodedata.normalize("NFC", entry.name), entry.path) for entry in directories)


def _raise_error(error: OSError) -> None:
    raise error


def _iterate_files(class_directory: str) -> Iterator[str]:
    files_by_directory, visited = {}, {os.path.realpath(os.path.dirname(class_directory))}
    for directory, subdirectories, names in os.walk(class_directory, onerror=_raise_error, followlinks=True):
        is_new = (real_path := os.path.realpath(directory)) not in visited  # symbolic links may form a cycle
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if is_new and not _is_metadata(name))
        files_by_directory[directory] = [name for name in names if is_new and not _is_metadata(name)]
    for directory, names in sorted(files_by_directory.items()):
        yield from (os.path.join(directory, name) for name in sorted(names))


class DatasetFolder(VisionDataset):
    """Files under `root/<class name>/`, read by `loader` and selected by `extensions` or by `is_valid_file(path)`."""

    def __init__(
        self,
        root: Any,
        loader: Callable[[str], Any],
        extensions: Sequence[str] | None = None,
        transform: OptionalTransform = None,
        target_transform: OptionalTransform = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.make_dataset(self.root, self.class_to_idx, extensions, is_valid_file, allow_empty)
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: Any) -> tuple[list[str], dict[str, int]]:
        """Return the sorted class names, and the label of each. Override it to select or renumber classes."""
        classes = list(dict.fromkeys(name for name, _ in _list_class_directories(os.path.expanduser(directory))))
        if not classes:
            raise FileNotFoundError(f"{directory} has no subdirectories; it needs one per class, such as cat/1.jpg")
        return classes, {name: index for index, name in enumerate(classes)}

    @staticmethod
    def make_dataset(
        directory: Any,
        class_to_idx: dict[str, int],
        extensions: Sequence[str] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> list[tuple[str, int]]:
        """Return the (path, label) of each sample."""
        if (extensions is None) == (is_valid_file is None):
            raise ValueError(f"set exactly one of extensions and is_valid_file, got {extensions=} and {is_valid_file=}")
        suffixes = tuple(map(str.lower, [extensions] if isinstance(extensions, str) else extensions or ()))
        labels = {unicodedata.normalize("NFC", name): label for name, label in class_to_idx.items()}
        samples, skipped_paths, empty_classes = [], [], set(labels)
        for name, class_directory in _list_class_directories(os.path.expanduser(directory)):
            for path in _iterate_files(class_directory) if name in labels else ():
                if is_valid_file(path) if is_valid_file else path.lower().endswith(suffixes):
                    samples.append((path, labels[name]))
                    empty_classes.discard(name)
                elif extensions is IMG_EXTENSIONS and path.lower().endswith(UNSUPPORTED_IMAGE_EXTENSIONS):
                    skipped_paths.append(path)
        if skipped_paths:
            warnings.warn(
                f"skipped {len(skipped_paths)} images in formats that Pillow does not read, such as "
                f"{skipped_paths[0]}; convert them to JPEG or PNG",
                stacklevel=4,
            )
        if empty_classes and not allow_empty:
            raise FileNotFoundError(
                f"{directory} has no valid files for the classes {sorted(empty_classes)}, with {extensions=}; "
                "remove those directories, or pass allow_empty=True"
            )
        return samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._apply_transforms(self.loader(path), target)


class ImageFolder(DatasetFolder):
    """Photographs under `root/<class name>/`, labeled by the sorted class names.

    Args:
        root: The directory with one subdirectory per class. Hidden files and files of other types are ignored.
        transform: Applied to each PIL image.
        target_transform: Applied to each label.
        loader: Reads a path; by default, `nn.vision.io.load_image`.
        is_valid_file: Selects paths, in place of the test for an image suffix.
        allow_empty: Accept a class that has no images.
    """

    def __init__(
        self,
        root: Any,
        transform: OptionalTransform = None,
        target_transform: OptionalTransform = None,
        loader: Callable[[str], Any] = load_image,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples
        self._warn_about_layout()

    def _warn_about_layout(self) -> None:
        """Warn if `root` appears to be one level above or below the directory of classes."""
        if {name.lower() for name in self.classes} <= SPLIT_NAMES and "train" in map(str.lower, self.classes):
            warnings.warn(
                f"the classes of {self.root} are {self.classes}, which look like splits: pass one of those directories",
                stacklevel=3,
            )
        names = os.listdir(os.path.expanduser(self.root))
        if unlabeled := sorted(n for n in names if n.lower().endswith(IMG_EXTENSIONS) and not _is_metadata(n)):
            warnings.warn(
                f"skipped {len(unlabeled)} images directly in {self.root}, such as {unlabeled[0]}: "
                "move each to the subdirectory of its class",
                stacklevel=3,
            )
