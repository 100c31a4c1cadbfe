"""Operations on pixel values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import autograd_core as ag
from autograd_core import Tensor
from nn.functional import conv2d
from nn.vision.transforms.functional.conversion import (
    convert_image_dtype,
    get_dimensions,
    get_max_value,
    is_pil,
    pil_to_tensor,
    restore_dtype,
    to_pil_image,
)
from nn.vision.transforms.functional.geometry import pad, to_pair


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """Return (tensor - mean) / std for floats of shape (..., C, H, W), with one `mean` and `std` or one per channel."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        actual = f"dtype {tensor.dtype}" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"tensor must be a floating-point tensor, got {actual}; apply ToTensor() before Normalize")
    mean, std = (
        (values if isinstance(values, Tensor) else np.array(values, tensor.dtype)).reshape(-1, 1, 1)
        for values in (mean, std)
    )
    if tensor.ndim < 3 or {len(mean), len(std)} - {1, tensor.shape[-3]}:
        raise ag.ShapeError(
            f"normalize: mean and std must have one value, or one per channel of a tensor of shape (..., C, H, W), "
            f"got {len(mean)} and {len(std)} values for shape {tensor.shape}"
        )
    if 0 in std:
        raise ValueError(f"std must not contain zero, got {std.flatten().tolist()}")
    if tensor.is_cuda or isinstance(mean, Tensor) or isinstance(std, Tensor):
        mean, std = (ag.as_tensor(values, dtype=tensor.dtype, device=tensor.device) for values in (mean, std))
    result = (tensor - mean) / std
    return tensor.copy_(result) if inplace else result


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Set the rectangle with top `i`, left `j`, height `h` and width `w` to `v`."""
    if is_pil(img):
        return to_pil_image(erase(pil_to_tensor(img), i, j, h, w, v), img.mode)
    img = img if inplace else img.clone()
    img[..., i : i + h, j : j + w] = v
    return img


def _is_grayscale(img: Any) -> bool:
    if (channel_count := get_dimensions(img)[0]) not in (1, 3):
        raise ag.ShapeError(f"img must have 1 or 3 channels, got shape {img.shape}")
    return channel_count == 1


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """Convert an image to its ITU-R 601 luma, in 1 channel or repeated in 3."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, got {num_output_channels}")
    if is_pil(img):
        return img.convert("L") if num_output_channels == 1 else img.convert("L").convert("RGB")
    if not _is_grayscale(img):
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return img.clone() if num_output_channels == 1 else ag.cat([img] * 3, -3)


to_grayscale = rgb_to_grayscale


def _validate_factor(name: str, factor: float) -> None:
    if not factor >= 0:
        raise ValueError(f"{name} must be non-negative, got {factor}")


def _blend(img: Tensor, baseline: Any, factor: float) -> Tensor:
    """Move from `baseline`, at factor 0, to `img`, at factor 1, and beyond."""
    return (float(factor) * img + (1 - float(factor)) * baseline).clamp(0, get_max_value(img.dtype)).to(img.dtype)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """Scale the brightness: 0 gives black, and 1 the original."""
    _validate_factor("brightness_factor", brightness_factor)
    if is_pil(img):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return _blend(img, 0, brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """Scale the contrast: 0 gives the mean gray, and 1 the original."""
    _validate_factor("contrast_factor", contrast_factor)
    if is_pil(img):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    return _blend(img, ag.as_floats(rgb_to_grayscale(img)).mean((-2, -1), keepdim=True), contrast_factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """Scale the saturation: 0 gives grayscale, and 1 the original."""
    _validate_factor("saturation_factor", saturation_factor)
    if is_pil(img):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    return img if _is_grayscale(img) else _blend(img, rgb_to_grayscale(img), saturation_factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Rotate the hue by `hue_factor` turns, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor must be from -0.5 to 0.5, got {hue_factor}")
    if is_pil(img):
        if len(img.getbands()) == 1 and img.mode != "P":
            return img
        hue, saturation, value = img.convert("HSV").split()
        hue = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
        return Image.merge("HSV", (hue, saturation, value)).convert(img.mode)
    if _is_grayscale(img):
        return img
    pixels = img if img.is_floating_point() else convert_image_dtype(img)
    red, green, blue = pixels.split(1, -3)
    value = pixels.amax(-3, keepdim=True)
    chroma = value - pixels.amin(-3, keepdim=True)
    divisor = ag.where(chroma == 0, 1, chroma)
    # The hue in sixths of a turn: 0 is red, 2 is green and 4 is blue.
    hue = ag.where(green == value, 2 + (blue - red) / divisor, 4 + (red - green) / divisor)
    hue = ag.where(red == value, (green - blue) / divisor, hue) + 6 * hue_factor
    phase = ag.cat([hue + 5, hue + 3, hue + 1], -3) % 6
    return convert_image_dtype(value - chroma * ag.minimum(phase, 4 - phase).clamp(0, 1), img.dtype)


def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """Map each value x in [0, 1] to gain * x ** gamma."""
    _validate_factor("gamma", gamma)
    if is_pil(img):
        table = [int((256 - 1e-3) * gain * (level / 255) ** gamma) for level in range(256)]
        return img.convert("RGB").point(table * 3).convert(img.mode)
    pixels = img if img.is_floating_point() else convert_image_dtype(img)
    return convert_image_dtype((gain * pixels**gamma).clamp(0, 1), img.dtype)


def _convolve_planes(img: Tensor, kernel: np.ndarray) -> Tensor:
    planes = ag.as_floats(img).reshape(-1, 1, *img.shape[-2:])
    planes = conv2d(planes, ag.tensor(kernel[None, None] / kernel.sum(), dtype=planes.dtype, device=img.device))
    return restore_dtype(planes.reshape(*img.shape[:-2], *planes.shape[2:]), img.dtype)


def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """Scale the sharpness: 0 gives a smoothed image, and 1 the original."""
    _validate_factor("sharpness_factor", sharpness_factor)
    if is_pil(img):
        return ImageEnhance.Sharpness(img).enhance(sharpness_factor)
    if min(img.shape[-2:]) <= 2:
        return img
    smoothed = img.clone()
    smoothed[..., 1:-1, 1:-1] = _convolve_planes(img, np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]))  # Pillow's SMOOTH
    return _blend(img, smoothed, sharpness_factor)


def gaussian_blur(img: Any, kernel_size: int | Sequence[int], sigma: Any = None) -> Any:
    """Blur with a Gaussian. `kernel_size` and `sigma` are one value or (x, y); `sigma` defaults to suit the size."""
    if is_pil(img):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sizes = to_pair(kernel_size, "kernel_size")
    sigmas = [0.15 * size + 0.35 for size in sizes] if sigma is None else to_pair(sigma, "sigma")
    if any(size < 1 or size % 2 != 1 for size in sizes) or min(sigmas) <= 0:
        raise ValueError(f"kernel_size must be odd and positive, and sigma positive, got {kernel_size=} and {sigma=}")
    row, column = (np.exp(-0.5 * ((np.arange(size) - size // 2) / std) ** 2) for size, std in zip(sizes, sigmas))
    return _convolve_planes(pad(img, [size // 2 for size in sizes], padding_mode="reflect"), np.outer(column, row))


def invert(img: Any) -> Any:
    """Return the negative of an image."""
    return ImageOps.invert(img) if is_pil(img) else get_max_value(img.dtype) - img


def solarize(img: Any, threshold: float) -> Any:
    """Invert the values that are at least `threshold`."""
    if is_pil(img):
        return ImageOps.solarize(img, threshold)  # type: ignore[arg-type]
    if threshold > get_max_value(img.dtype):
        raise ValueError(f"threshold must be at most {get_max_value(img.dtype)} for {img.dtype}, got {threshold}")
    return ag.where(img >= threshold, invert(img), img)


def posterize(img: Any, bits: int) -> Any:
    """Keep the highest `bits` bits of each value."""
    if not 0 <= bits <= 8:
        raise ValueError(f"bits must be from 0 to 8, got {bits}")
    if is_pil(img):
        return ImageOps.posterize(img, bits)
    if img.is_floating_point():
        return (img * 2**bits).floor().clamp(0, 2**bits - 1) / 2**bits
    return img & (get_max_value(img.dtype) ^ get_max_value(img.dtype) >> bits)


def autocontrast(img: Any) -> Any:
    """Stretch each channel so that its darkest value is black and its lightest is white."""
    if is_pil(img):
        return ImageOps.autocontrast(img)
    pixels, white = ag.as_floats(img), get_max_value(img.dtype)
    low, high = pixels.amin((-2, -1), keepdim=True), pixels.amax((-2, -1), keepdim=True)
    return ag.where(high > low, (pixels - low) * (white / (high - low)), pixels).clamp(0, white).to(img.dtype)


def equalize(img: Any) -> Any:
    """Equalize the histogram of each channel, at 8 bits."""
    if is_pil(img):
        return ImageOps.equalize(img)
    planes = convert_image_dtype(img.detach(), ag.uint8).reshape(-1, *img.shape[-2:])
    result = ag.cat([pil_to_tensor(ImageOps.equalize(to_pil_image(plane))) for plane in planes])
    return convert_image_dtype(result.reshape(img.shape).to(img.device), img.dtype)
