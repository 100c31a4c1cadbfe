"""Conversion of DataFrames, arrays and lists to numbers, with errors that name the column and the row."""

import datetime
import numbers
from collections import Counter
from typing import Any

import numpy as np

import autograd_core as ag
from autograd_core import Tensor


def to_numpy(x: Any) -> np.ndarray:
    return x.snapshot().numpy() if isinstance(x, Tensor) else np.asarray(x)


def is_data_frame(x: Any) -> bool:
    return hasattr(x, "columns")


def get_column_names(x: Any) -> list[str] | None:
    """Return the column names of a DataFrame as strings, and None for any other type."""
    return [str(name) for name in x.columns] if is_data_frame(x) else None


def select_columns(x: Any, columns: list[str] | None, name: str) -> Any:
    """Return the `columns` of the DataFrame `x`, in that order. Any other `x` is matched by position."""
    actual = get_column_names(x)
    if actual is None or columns is None or actual == columns:
        return x
    counts = Counter(actual)
    if missing := [column for column in columns if column not in counts]:
        raise ValueError(
            f"{name} lacks the columns {missing!r:.300}, which the model was trained on; it has {actual!r:.300}. "
            "For dummy columns, use reindex(columns=..., fill_value=0); to match by position, use to_numpy()"
        )
    if repeated := [column for column, count in Counter(columns).items() if count > 1 or counts[column] > 1]:
        raise ValueError(f"{name} cannot be matched to the training columns by name, because {repeated} are repeated")
    original_names = dict(zip(actual, x.columns))
    return x[[original_names[column] for column in columns]]


def format_location(table: Any, index: tuple[int, ...]) -> str:
    """Describe the element at `index` by its column name and row label, if `table` has them."""
    row = f"row {index[0]}"
    if hasattr(table, "iloc") and (label := table.index[index[0]]) != index[0]:
        row += f" (index {label})"
    if len(index) != 2:
        return row if len(index) == 1 else f"{row}, at index {tuple(map(int, index))}"
    return f"column {table.columns[index[1]]!r}, {row}" if is_data_frame(table) else f"column {index[1]}, {row}"


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, NaT or pandas.NA."""
    return value is None or type(value).__name__ == "NAType" or bool(np.all(value != value) and np.ndim(value) == 0)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Number | np.bool_) and not isinstance(value, complex | np.timedelta64)


def to_array(values: Any) -> np.ndarray:
    """Like `to_numpy`, but a list that mixes text and numbers keeps the type of each element."""
    array = to_numpy(values)
    return np.array(values, object) if array.dtype.kind in "US" and isinstance(values, list | tuple) else array


def has_numbers(array: np.ndarray) -> bool:
    """Return whether `array` has a numeric dtype, or contains only objects that are numbers or missing values."""
    if array.dtype != object:
        return array.dtype.kind in "biuf"
    return all(is_number(value) or is_missing(value) for value in array.flat)


def is_numeric_text(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _raise_invalid_element(table: Any, index: tuple[int, ...], value: Any, name: str) -> None:
    location = format_location(table, index)
    if is_missing(value):
        raise ValueError(f"{name} has a missing value ({value}) in {location}: fill it in, or drop the row")
    if is_number(value):
        raise ValueError(f"{name} has an infinite value ({value}) in {location}: replace it, or drop the row")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64):
        raise TypeError(f"{name} has a date or time ({value}) in {location}: convert the column to numbers, or drop it")
    if isinstance(value, str | bytes):
        raise TypeError(
            f"{name} has text ({str(value)!r:.80}) in {location}: convert the column to numbers, "
            "as pandas.to_numeric and pandas.get_dummies do, or drop it"
        )
    raise TypeError(f"{name} must contain real numbers, got a {type(value).__name__} in {location}")


def _convert_column(table: Any, column: np.ndarray, position: tuple[int, ...], name: str) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column
    if rows := [row for row, value in enumerate(column) if not is_number(value)]:
        # One stray word makes `read_csv` read a whole column as text, so that word is the element to report.
        row = next((row for row in rows if not is_numeric_text(column[row])), rows[0])
        _raise_invalid_element(table, (row, *position), column[row], name)
    values = np.array(column.tolist())
    return values.astype(float) if values.dtype == object else values  # Decimal and Fraction


def convert_to_numbers(table: Any, name: str, check_finite: bool = True) -> Any:
    """Return `table` as a numeric array or Tensor. Raise at the first element that is not a finite number."""
    if hasattr(type(table), "filled") and table.mask.any():  # np.asarray would drop the mask of a masked array
        table = table.astype(float).filled(np.nan)
    if isinstance(table, Tensor):
        values: Any = table
    elif isinstance(table, dict) and check_finite:
        raise TypeError(f"{name} must be a table, got a dict: convert it with pandas.DataFrame")
    elif hasattr(table, "toarray"):
        raise TypeError(f"{name} must be dense, got a sparse {type(table).__name__}: call its toarray()")
    elif is_data_frame(table) and hasattr(table, "iloc"):  # by column, since a mix of dtypes gives an object array
        columns = [_convert_column(table, np.asarray(c), (i,), name) for i, (_, c) in enumerate(table.items())]
        values = np.stack(columns, 1) if columns else np.asarray(table)
    elif (values := to_array(table)).dtype.kind not in "biuf" and values.ndim:
        columns = [_convert_column(table, values[:, *i], i, name) for i in np.ndindex(values.shape[1:])]
        values = np.stack(columns, 1).reshape(values.shape)
    elif isinstance(table, list | tuple):
        values = ag.tensor(table)  # Python floats get the default dtype
    if check_finite and values.dtype.kind == "f" and values.ndim and len(values):
        if isinstance(values, Tensor) and values.is_cuda and values.isfinite().all():
            return values
        array = to_numpy(values)
        if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
            index = tuple(map(int, np.unravel_index(np.isfinite(array).argmin(), array.shape)))
            _raise_invalid_element(table, index, array[index], name)
    return values
