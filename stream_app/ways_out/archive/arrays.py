"""Arrow arrays with no nulls, to and from NumPy and Python.

`pyarrow.array` and `to_numpy` load pandas wherever it is installed, which would be a quarter of a short query's time.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa


def number_array(numbers: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(numbers)])


def text_array(texts: Collection[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(pa.string(), len(texts), [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))])


def numbers_of(column: pa.ChunkedArray) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *(np.from_dlpack(chunk) for chunk in column.chunks if len(chunk))])
