"""Describes a batch's input rows to the tensor memory accelerator (TMA)."""

import ctypes
from functools import lru_cache

import numpy as np

from colonnade.kernels.engine import DeviceError
from colonnade.kernels.gpu.plan import TILE_ROWS
from colonnade.kernels.gpu.transfer import by_value

TENSOR_MAP_BYTES = 128


@lru_cache(1024)
def input_tensor_map(address: int, rows: int, words: int) -> np.void:
    from cuda.bindings import driver

    status, tensor_map = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT32,
        2,
        address,
        [driver.cuuint64_t(words), driver.cuuint64_t(rows)],
        [driver.cuuint64_t(words * 4)],
        [driver.cuuint32_t(words), driver.cuuint32_t(TILE_ROWS)],
        [driver.cuuint32_t(1), driver.cuuint32_t(1)],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_NONE,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"CUDA refused the input's tensor map: {status.name}")
    return by_value(ctypes.string_at(tensor_map.getPtr(), TENSOR_MAP_BYTES))
