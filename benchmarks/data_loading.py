"""Time an epoch of augmented CIFAR-10 through the DataLoader, beside torchvision, at each worker count.

    python benchmarks/data_loading.py ROOT [--repeats 3]

ROOT is a directory that `nn.vision.datasets.CIFAR10` reads. Workers are forked and persistent, which is PyTorch's
fastest setting, and the time is the best of the repeats.
"""

import argparse
import time
import warnings

import joblib
import torch
import torchvision

import nn

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)
AUGMENTATIONS = {
    "crop and flip": lambda T: [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip()],
    "resized crop and flip": lambda T: [T.RandomResizedCrop(32), T.RandomHorizontalFlip()],  # runs per image
}


def make_torchvision_dataset(source):
    """torchvision accepts only the official pickled files, so its dataset gets the arrays that ours has read."""
    dataset = object.__new__(torchvision.datasets.CIFAR10)
    dataset.data, dataset.targets, dataset.target_transform = source.data.copy(), source.targets, None
    return dataset


def time_epoch(loader_class, dataset, worker_count, repeat_count):
    options = {"persistent_workers": True, "multiprocessing_context": "fork"} if worker_count else {}
    loader, times = loader_class(dataset, batch_size=128, shuffle=True, num_workers=worker_count, **options), []
    for _ in range(repeat_count):
        start = time.perf_counter()
        assert sum(len(images) for images, _ in loader) == len(dataset)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # PyTorch warns about more workers than cores
    ours = nn.vision.datasets.CIFAR10(arguments.root)
    contenders = {
        "ours": (nn.DataLoader, ours, nn.vision.transforms),
        "torchvision": (torch.utils.data.DataLoader, make_torchvision_dataset(ours), torchvision.transforms),
    }
    worker_counts = [0, joblib.cpu_count(), 2 * joblib.cpu_count()]
    print(f"seconds per epoch of {len(ours):,} images, with {worker_counts} workers")
    for name, make_steps in AUGMENTATIONS.items():
        best_times = []
        for library, (loader_class, dataset, T) in contenders.items():
            dataset.transform = T.Compose([*make_steps(T), T.ToTensor(), T.Normalize(MEAN, STD)])
            times = [time_epoch(loader_class, dataset, count, arguments.repeats) for count in worker_counts]
            best_times.append(min(times))
            print(f"{name:22} {library:12}", *(f"{seconds:7.3f}" for seconds in times), flush=True)
        print(f"{name:22} speedup at the best worker counts: {best_times[1] / best_times[0]:.1f}")


if __name__ == "__main__":
    main()
