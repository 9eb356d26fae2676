"""NumPy itself is the reference for what a .npy file holds."""

import io

import ml_dtypes
import numpy as np
import pytest

from npuserve.cli.commands.infer.arrays import read_npy
from npuserve.cli.commands.infer.tensors import array_inputs
from npuserve_runtime.contract.failure import Failure


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def sent(array, datatype, shape):
    inputs = [{"name": "x", "datatype": datatype, "shape": shape}]
    (tensor,) = array_inputs({None: read_npy(saved(array), "x.npy")}, inputs)
    return tensor["shape"], tensor["data"]


@pytest.mark.parametrize("dtype", ["?", "u1", "<u8", ">i2", "<i8", "<f2", ">f4", "<f8"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (2, 3, 4)])
def test_numbers_read_as_numpy_reads_them(dtype, order, shape):
    array = np.asarray(np.arange(np.prod(shape, dtype=int)).reshape(shape), dtype, order)
    read = read_npy(saved(array), "x.npy")
    assert (read.shape, list(read.values)) == (shape, array.ravel().tolist())


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_text_becomes_utf8(version):
    assert read_npy(saved(["caf\u00e9", ""], version), "x").values == ("caf\u00e9".encode(), b"")
    assert read_npy(saved([b"ab", b"c"], version), "x").values == (b"ab", b"c")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (saved([1.0, 2.0])[:-1], "not a whole .npy file"),
        (saved([1.0])[:20], "not a whole .npy file"),
        (saved(np.array([{}], dtype=object)), "holds Python objects"),
        (saved([1j]), "the dtype <c16"),
    ],
)
def test_what_cannot_be_sent_is_refused(data, message):
    with pytest.raises(Failure, match=message):
        read_npy(data, "x.npy")


@pytest.mark.parametrize(
    ("datatype", "dtype"), [("FP32", "<f4"), ("INT32", "<i4"), ("BF16", ml_dtypes.bfloat16)]
)
def test_an_array_is_converted_and_one_row_gets_its_batch_dimension(datatype, dtype):
    assert sent([1.0, -2.0], datatype, [-1, 2]) == ([1, 2], np.array([1, -2], dtype).tobytes())


@pytest.mark.parametrize(
    ("values", "datatype"),
    [
        ([1.5], "INT32"),
        ([2**40], "INT32"),
        ([-1], "UINT8"),
        ([1e9], "FP16"),
        (["a"], "FP32"),
        ([3.4e38], "BF16"),
        (np.ones(1, ml_dtypes.bfloat16), "FP16"),
    ],
)
def test_a_conversion_that_would_change_a_value_is_refused(values, datatype):
    with pytest.raises(Failure, match=f"the input 'x' is {datatype}"):
        sent(values, datatype, [-1])


def test_bfloat16_is_rounded_and_read_as_numpy_does():
    values = [*np.random.default_rng(0).normal(size=500), 1 + 2**-8, 1 + 3 * 2**-8, np.inf, np.nan]
    expected = np.array(values, "f4").astype(ml_dtypes.bfloat16)
    assert sent(values, "BF16", [-1])[1] == expected.tobytes()
    assert sent(expected, "BF16", [-1])[1] == expected.tobytes()
