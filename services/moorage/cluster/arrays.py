"""The kinds of array that plugins exchange, each with one value for each node."""

from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Ids = NDArray[np.int32]
Floats = NDArray[np.float64]
Column = TypeVar("Column", bound=NDArray[Any])


def grown(column: Column, length: int) -> Column:
    """A copy that is padded with zeros along its last axis."""
    larger = np.zeros_like(column, shape=(*column.shape[:-1], length))
    larger[..., : column.shape[-1]] = column
    return cast(Column, larger)
