import numpy as np
import pytest

import tegula as tg


def threefry(key, counters):
    """Threefry-2x32 of 64-bit counters, as two arrays of words."""
    schedule = [np.uint32(key[0]), np.uint32(key[1]), np.uint32(key[0] ^ key[1] ^ 0x1BD11BDA)]
    counters = np.asarray(counters, np.uint64)
    x, y = (counters >> 32).astype(np.uint32) + schedule[0], counters.astype(np.uint32) + schedule[1]
    for group in range(1, 6):
        for rotation in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = (y << rotation | y >> (32 - rotation)) ^ x
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + group
    return x, y


@pytest.mark.parametrize(
    ("key", "counter", "words"),
    [
        ((0, 0), 0, (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), 2**64 - 1, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), 0x243F6A8885A308D3, (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_the_oracle_gives_the_known_answers_of_threefry(key, counter, words):
    assert tuple(word[0] for word in threefry(key, [counter])) == words


def test_bits(device):
    key = tg.random.key(0x123456789, device=device)
    x, y = threefry((1, 0x23456789), np.arange(3 * 701))
    np.testing.assert_array_equal(tg.random.bits(key, (3, 701)).numpy(), (x ^ y).reshape(3, 701))
    np.testing.assert_array_equal(tg.random.bits(key, (2103,), dtype=tg.uint8).numpy(), (x ^ y).astype(np.uint8))
    np.testing.assert_array_equal(tg.random.bits(key, (2103,), dtype=tg.uint64).numpy(), x.astype(np.uint64) << 32 | y)
    assert tg.random.bits(key, ()).numpy() == x[0] ^ y[0]
    assert tg.random.bits(key, (0, 3)).numpy().shape == (0, 3)


def test_derived_keys(device):
    key = tg.random.key(7, device=device)
    want = np.stack(threefry((0, 7), np.arange(3)), axis=1)
    np.testing.assert_array_equal([each.numpy() for each in tg.random.split(key, 3)], want)
    assert len({tuple(tg.random.fold_in(key, i).tolist()) for i in (0, 2**32, 2**33, -(2**32), 2**63)}) == 5
    assert tg.random.fold_in(key, -1).tolist() == tg.random.fold_in(key, tg.asarray(-1, tg.int32, key.device)).tolist()
    fold_in = tg.jit(tg.random.fold_in)
    for index in range(3):
        np.testing.assert_array_equal(tg.random.fold_in(key, index).numpy(), want[index])
        np.testing.assert_array_equal(fold_in(key, index).numpy(), want[index])


@pytest.mark.parametrize(("dtype", "digits"), [("float32", 24), ("float16", 11), ("bfloat16", 8)])
def test_uniform(dtype, digits, device):
    got = tg.random.uniform(tg.random.key(7, device=device), (5000,), dtype=getattr(tg, dtype))
    x, y = threefry((0, 7), np.arange(5000))
    np.testing.assert_array_equal(tg.astype(got, tg.float32).numpy(), ((x ^ y) >> (32 - digits)) / 2**digits)


def test_normal(device):
    key = tg.random.key(7, device="cpu")
    got = tg.random.normal(key, (100_000,), device=device).numpy()
    np.testing.assert_allclose(got, tg.random.normal(key, (100_000,)).numpy(), atol=1e-5)
    quantiles = np.quantile(got, [0.02275, 0.15866, 0.5, 0.84134, 0.97725])
    np.testing.assert_allclose(quantiles, [-2, -1, 0, 1, 2], atol=0.03)


def wide_words(seed, count):
    x, y = threefry((0, seed), np.arange(count))
    return x.astype(np.uint64) << 32 | y


def test_randint(device):
    key, words = tg.random.key(7, device=device), wide_words(7, 600).tolist()
    for low, high in [(-3, 4), (5, 6), (-(2**63), 2**63 - 1)]:
        assert tg.random.randint(key, low, high, 600).tolist() == [low + word % (high - low) for word in words]
    narrow = tg.random.randint(key, -128, 128, 600, dtype=tg.int8)
    assert (narrow.dtype, narrow.tolist()) == (tg.int8, [word % 256 - 128 for word in words])


def test_bernoulli(device):
    x, y = threefry((0, 7), np.arange(5000))
    chances = np.array([0, 0.25, 0.5, 1], np.float32)
    got = tg.random.bernoulli(tg.random.key(7, device=device), tg.asarray(chances, device=device), (1250, 4))
    np.testing.assert_array_equal(got.numpy(), ((x ^ y) >> 8).reshape(1250, 4) / 2**24 < chances, strict=True)


def test_permutation(device):
    key = tg.random.key(7, device=device)
    np.testing.assert_array_equal(tg.random.permutation(key, 50).numpy(), np.argsort(wide_words(7, 50)), strict=True)
    assert tg.random.permutation(key, 0).tolist() == []


def test_bad_arguments_are_refused():
    key = tg.random.key(0, device="cpu")
    with pytest.raises(tg.Error, match=r"random\.normal: a key is uint32"):
        tg.random.normal(tg.zeros((2,), device="cpu"), (3,))
    with pytest.raises(tg.Error, match=r"random\.uniform.*int32"):
        tg.random.uniform(key, (3,), dtype=tg.int32)
    with pytest.raises(tg.Error, match=r"random\.bits.*float32"):
        tg.random.bits(key, (3,), dtype=tg.float32)
    with pytest.raises(tg.Error, match=r"random\.split.*0"):
        tg.random.split(key, 0)
    with pytest.raises(tg.Error, match="-1"):
        tg.random.bits(key, (-1,))
    with pytest.raises(tg.Error, match=r"random\.randint: low must be below high"):
        tg.random.randint(key, 3, 3, 1)
    with pytest.raises(tg.Error, match=r"random\.randint: the number 256 does not fit in uint8"):
        tg.random.randint(key, 0, 257, 1, dtype=tg.uint8)
    with pytest.raises(tg.Error, match=r"random\.bernoulli: p must lie between 0 and 1"):
        tg.random.bernoulli(key, 1.5, 1)
    with pytest.raises(tg.Error, match=r"random\.permutation.*float32"):
        tg.random.permutation(key, 3, dtype=tg.float32)
