"""Inputs for the operator suite, and its comparisons with NumPy and PyTorch."""

import contextlib
import os
import resource
import zlib

import numpy as np
import pytest
import torch

import tegula as tg

FLOATS = [tg.float32, tg.float16, tg.bfloat16]
INTEGERS = [tg.int8, tg.int16, tg.int32, tg.int64, tg.uint8, tg.uint16, tg.uint32, tg.uint64]
TOLERANCE = {tg.float64: 1e-12, tg.float32: 1e-5, tg.float16: 2e-3, tg.bfloat16: 1e-2}


def case_id(value):
    """A test's id for a parameter, without spaces, so that `-k` can pick it."""
    return getattr(value, "__name__", str(value)).replace(" ", "").replace("'", "")


def cases(names, values):
    return pytest.mark.parametrize(names, values, ids=case_id)


def need(device, dtype):
    if dtype == tg.float64 and not device.target.has_float64:
        pytest.skip(f"{device!r} has no float64")


def need_hardware(device):
    """For a variant of kernels that other tests run in software, where each takes half a second to compile."""
    if device.target.emulated and not os.environ.get("TEGULA_SLOW_TESTS"):
        pytest.skip("it needs a real GPU, or minutes and TEGULA_SLOW_TESTS=1")


def put(values, dtype, device):
    """`values` rounded to a float `dtype` on the host: as a tensor, and in float64 for the oracle."""
    rounded = torch.tensor(np.array(values, np.float64)).to(getattr(torch, dtype.name))
    return tg.asarray(rounded, device=device), rounded.double().numpy()


def generator(*seeds):
    return np.random.default_rng(zlib.crc32(repr(seeds).encode()))


def normal(shape, dtype, device, seed=0):
    return put(generator(shape, seed).standard_normal(shape), dtype, device)


def integers(shape, dtype, device, seed=0):
    """Over the whole range of `dtype`, with both ends and zero."""
    limits = np.iinfo(dtype.name)
    values = generator(shape, seed).integers(limits.min, limits.max, shape, dtype.name, endpoint=True)
    values.flat[:3] = limits.min, limits.max, 0
    return tg.asarray(values, device=device), values


def assert_equal(got, want, dtype=None):
    want = np.asarray(want)
    assert (got.shape, got.dtype.name) == (want.shape, want.dtype.name if dtype is None else dtype.name)
    np.testing.assert_array_equal(got.numpy(), want)


def assert_close(got, want, dtype, magnitude=None):
    """NaN and infinities match, and the norm of the error is within tolerance of that of `want`, or of `magnitude`."""
    want = np.asarray(want, np.float64)
    assert (got.shape, got.dtype) == (want.shape, dtype)
    values = got.numpy().astype(np.float64)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(values[~finite], want[~finite])
    error = np.linalg.norm(values[finite] - want[finite])
    scale = np.linalg.norm((want if magnitude is None else np.asarray(magnitude))[finite])
    assert error <= TOLERANCE[dtype] * scale, f"relative error {error / max(scale, 1e-300):.2e}"


def assert_each_close(got, want, inputs, floor=0.0):
    """Each float32 is within tolerance by itself, or within `floor`. Subnormals may flush."""
    with np.errstate(all="ignore"):
        want = np.asarray(want).astype(np.float32)
        values = got.numpy()
        wrong = ~np.isclose(values, want, TOLERANCE[tg.float32], max(floor, 1.2e-38), equal_nan=True)
    assert got.dtype == tg.float32
    assert not wrong.any(), f"at {inputs[wrong][:8]}: got {values[wrong][:8]}, not {want[wrong][:8]}"


def seen_keys(queries, keys, causal, window, key_length):
    """Whether each query of attention sees each key, as [batch or 1, 1, queries, keys]."""
    length = np.reshape(keys if key_length is None else key_length, (-1, 1, 1, 1))
    ahead = np.arange(keys) - (np.arange(queries)[:, None] + length - queries)
    left, right = (np.inf if side is None else side for side in window)
    return (np.arange(keys) < length) & (ahead >= -left) & (ahead <= (0 if causal else right))


def in_torch(function):
    """A PyTorch function as one of NumPy arrays."""

    def wrapped(*arguments, **options):
        return function(*(torch.tensor(a) if isinstance(a, np.ndarray) else a for a in arguments), **options).numpy()

    return wrapped


@contextlib.contextmanager
def raises(code, pattern):
    with pytest.raises(tg.Error, match=pattern) as caught:
        yield
    assert caught.value.code.name == code


@contextlib.contextmanager
def full_disk():
    """No file can grow past a kilobyte. Python ignores the signal for that, so the write fails instead."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def read_only(folder):
    """Nothing in `folder` can be written. Root could, so it acts as an ordinary user meanwhile."""
    modes = {path: path.stat().st_mode for path in [folder, *folder.rglob("*")]}
    for path in modes:
        path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)
        for path, mode in modes.items():
            path.chmod(mode)
