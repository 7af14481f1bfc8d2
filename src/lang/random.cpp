#include "lang/random.h"

#include <cmath>
#include <numbers>

#include "core/bits.h"
#include "core/float_format.h"
#include "lang/view.h"
#include "tegula/lang_library.h"

namespace tegula::lang {
namespace {

/// An integer modulo 2⁶⁴, so it means the same in any dtype that holds it.
Words words_of(const Tile& integer) {
  const Dtype dtype = integer.dtype();
  if (itemsize(dtype) == 8) return {astype(integer >> 32, uint32), astype(integer, uint32)};
  if (is_unsigned_integer(dtype)) return {zeros({}, uint32), astype(integer, uint32)};
  return {astype(astype(integer, int32) >> 31, uint32), astype(integer, uint32)};
}

Words key_words(const Recorder& recorder, const char* name, const TileOrView& key, Where where) {
  if (const Tile* seed = std::get_if<Tile>(&key)) {
    recorder.require(is_integer(seed->dtype()) && seed->ndim() == 0, name, ": a seed is an integer scalar, not ",
                     to_string(Type{seed->dtype(), seed->shape()}));
    return words_of(*seed);
  }
  const View& view = std::get<View>(key);
  recorder.require(view.dtype() == uint32 && view.ndim() == 1 && recorder.read(view).whole.shape.back() == 2, name,
                   ": a key is uint32 of shape [2], as random.key gives");
  return {load(view, {0}, {}, {}, where), load(view, {1}, {}, {}, where)};
}

Words draw(const char* name, const TileOrView& key, const Tile& positions, Where where) {
  const Recorder& recorder = Recorder::at(where);
  recorder.require(is_integer(positions.dtype()), name, ": the positions must be integers, not ", positions.dtype());
  return threefry(key_words(recorder, name, key, where), words_of(positions));
}

Tile joined(const Words& words) { return (astype(words[0], uint64) << 32) | astype(words[1], uint64); }

/// The top `digits` bits of `word`, as a fraction that `dtype` holds exactly.
Tile fraction(const Tile& word, int digits, Dtype dtype) {
  return astype(word >> (8 * itemsize(word.dtype()) - digits), dtype) * std::ldexp(1.0, -digits);
}

}  // namespace

Words threefry(const Words& key, const Words& counter) {
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr std::uint32_t parity = 0x1BD11BDA;
  const std::array<Tile, 3> schedule{key[0], key[1], key[0] ^ key[1] ^ parity};

  Tile x = counter[0] + key[0], y = counter[1] + key[1];
  for (std::size_t round = 1; round <= 20; ++round) {
    const int rotation = rotations[(round - 1) % rotations.size()];
    x += y;
    y = ((y << rotation) | (y >> (32 - rotation))) ^ x;
    if (round % 4 == 0) {
      const std::size_t injection = round / 4;
      x += schedule[injection % 3];
      y += schedule[(injection + 1) % 3] + injection;
    }
  }
  return {x, y};
}

Tile random_bits(const TileOrView& key, const Tile& positions, Dtype dtype, Where where) {
  Recorder::at(where).require(is_unsigned_integer(dtype), "random_bits: the dtype must be an unsigned integer, not ",
                              dtype);
  const Words words = draw("random_bits", key, positions, where);
  return dtype == uint64 ? joined(words) : astype(words[0] ^ words[1], dtype);
}

Tile random_uniform(const TileOrView& key, const Tile& positions, Dtype dtype, Where where) {
  Recorder::at(where).require(is_floating(dtype), "random_uniform: the dtype must be floating, not ", dtype);
  const Words words = draw("random_uniform", key, positions, where);
  if (dtype == float64) return fraction(joined(words), 53, float64);
  // With more digits than the dtype has, some values would round up to 1.
  const int digits = is_narrow_float(dtype) ? FloatFormat::of(dtype).fraction_bits + 1 : 24;
  return astype(fraction(words[0] ^ words[1], digits, float32), dtype);
}

Tile random_normal(const TileOrView& key, const Tile& positions, Dtype dtype, Where where) {
  Recorder::at(where).require(is_floating(dtype), "random_normal: the dtype must be floating, not ", dtype);
  const Words words = draw("random_normal", key, positions, where);
  const Dtype wide = result_type(dtype, float32);
  const int digits = wide == float64 ? 32 : 24;
  // The Box-Muller transform.
  const Tile radius = sqrt(-2 * log1p(-fraction(words[0], digits, wide)));
  return astype(radius * cos((fraction(words[1], digits, wide) - 0.5) * (2 * std::numbers::pi)), dtype);
}

}  // namespace tegula::lang
