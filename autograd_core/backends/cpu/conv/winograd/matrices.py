"""The transform matrices B, A and G, each as a function that applies it with common subexpressions eliminated.

`size` is the side of an input tile: 6 for 3 taps, or 5 for 2. A and G evaluate a polynomial at the first `size - 1` of
the points 0, 1, -1, 2 and -2, and at infinity.
"""

from collections.abc import Callable, Iterator, Sequence

from autograd_core.backends.cpu.builder import Vec, fma

OUTPUT_SIZE = 4  # the side of an output tile
G_SCALES = {5: (1 / 2, -1 / 2, -1 / 6, 1 / 6, 1), 6: (1 / 4, -1 / 6, -1 / 6, 1 / 24, 1 / 24, 1)}  # of its rows, by size
Transform = Callable[[Sequence[Vec], int], list[Vec]]


def count_taps(size: int) -> int:
    return size - OUTPUT_SIZE + 1


def apply_b_transposed(d: Sequence[Vec], size: int) -> list[Vec]:
    even_difference, odd_difference = d[4] - d[2], d[3] - d[1]
    if size == 5:
        return [
            fma(d[0] - d[2], 2, odd_difference),
            fma(d[1], -2, difference := d[3] - d[2]),
            fma(d[1] - d[2], 2, difference),
            odd_difference,
            fma(odd_difference, -2, even_difference),
        ]
    even, odd = fma(d[2], -4, d[4]), fma(d[1], -4, d[3])
    return [
        fma(d[0] - d[2], 4, even_difference),
        even + odd,
        even - odd,
        fma(odd_difference, 2, even_difference),
        fma(odd_difference, -2, even_difference),
        fma(odd_difference, -4, d[5] - d[3]),
    ]


def evaluate_polynomial(coefficients: Sequence[Vec], size: int) -> list[Vec]:
    """Apply A to 4 coefficients, or G without its scales to fewer."""
    parts = coefficients[::2], coefficients[1::2]
    even_1, odd_1 = (part[0] + part[1] if len(part) > 1 else part[0] for part in parts)
    even_2, odd_2 = (fma(part[1], 4, part[0]) if len(part) > 1 else part[0] for part in parts)
    values = [coefficients[0], even_1 + odd_1, even_1 - odd_1, fma(odd_2, 2, even_2), fma(odd_2, -2, even_2)]
    return [*values[: size - 1], coefficients[-1]]


def _sum_powers(m: Sequence[Vec], count: int) -> list[Vec]:
    """The transpose of `evaluate_polynomial` for `count` coefficients."""
    at_1, at_2 = (m[1] + m[2], m[1] - m[2]), (m[3] + m[4], m[3] - m[4]) if len(m) == 6 else (m[3], m[3])
    sums = [fma(at_2[power % 2], 2**power, at_1[power % 2]) for power in range(count)]
    return [m[0] + sums[0], *sums[1:-1], sums[-1] + m[-1]]


def _scale_rows(values: Sequence[Vec], size: int) -> list[Vec]:
    return [value * scale for value, scale in zip(values, G_SCALES[size], strict=True)]


def apply_a_transposed(m: Sequence[Vec], size: int) -> list[Vec]:
    return _sum_powers(m, OUTPUT_SIZE)


def apply_g(w: Sequence[Vec], size: int) -> list[Vec]:
    return _scale_rows(evaluate_polynomial(w, size), size)


def apply_g_transposed(u: Sequence[Vec], size: int) -> list[Vec]:
    return _sum_powers(_scale_rows(u, size), count_taps(size))


def apply_transform_2d(transform: Transform, size: int, side: int, load_element: Callable[[int], Vec]) -> Iterator[Vec]:
    """Yield M X Mᵀ in row-major order. `transform` applies M, and `load_element` indexes X, of `side` × `side`."""
    columns = [transform([load_element(i * side + j) for i in range(side)], size) for j in range(side)]
    for row in zip(*columns):
        yield from transform(row, size)
