#include "codegen/lower/transcendental.h"

#include <array>
#include <cmath>
#include <numbers>

namespace tegula::codegen::maths {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

bool is_double(Number x) { return x.dtype() == float64; }

Number polynomial(Number x, const std::vector<double>& coefficients) {
  Number sum = x.constant(coefficients.back());
  for (std::size_t i = coefficients.size() - 1; i-- > 0;) sum = coefficients[i] + x * sum;
  return sum;
}

/// `1 / first!`, `1 / (first + step)!` and so on up to `1 / last!`, each `sign` times the sign of the one before.
std::vector<double> inverse_factorials(int first, int step, int last, double sign = 1) {
  std::vector<double> terms;
  double factorial = 1;
  double numerator = 1;
  for (int n = 1; n <= last; ++n) {
    factorial *= n;
    if (n >= first && (n - first) % step == 0) terms.push_back((numerator *= sign) / factorial);
  }
  return terms;
}

// Each series is good to the last digit.

/// `e^x - 1`, for `|x|` up to `ln(2) / 2`
Number expm1_series(Number x) { return x + x * x * polynomial(x, inverse_factorials(2, 1, is_double(x) ? 13 : 7)); }

/// `atanh(x) / x - 1`, where `z` is `x^2`, for `|x|` up to 0.172
Number atanh_series(Number z) {
  std::vector<double> terms;
  for (int n = 3; n <= (is_double(z) ? 23 : 11); n += 2) terms.push_back(1.0 / n);
  return z * polynomial(z, terms);
}

/// `sin(x) / x - 1` and `cos(x) - 1`, for `|x|` up to `pi / 4`
Number sin_series(Number z) { return z * polynomial(z, inverse_factorials(3, 2, is_double(z) ? 17 : 9, -1)); }
Number cos_series(Number z) { return z * polynomial(z, inverse_factorials(2, 2, is_double(z) ? 18 : 10, -1)); }

/// A Chebyshev fit of `erf(x) / x`, for `|x|` up to 1.
Number erf_series(Number z) {
  if (!is_double(z)) {
    return polynomial(
        z, {1.12837917, -0.376126267, 0.112835947, -0.026854212, 5.18908742e-3, -8.01686429e-4, 7.87587506e-5});
  }
  return polynomial(
      z, {1.1283791670955126, -0.37612638903183748, 0.11283791670954879, -0.026866170645076793, 5.2239776248180145e-3,
          -8.5483269808337899e-4, 1.2055331111642711e-4, -1.4925595266831182e-5, 1.6461000484121368e-6,
          -1.6350312701054695e-7, 1.4659775274047436e-8, -1.1372848856791674e-9, 5.9571761477489114e-11});
}

/// One of `erfc(x) e^(x^2)` from there on, where `u` is `4 / (x + 2) - 1`.
Number scaled_erfc_series(Number u) {
  if (!is_double(u)) {
    return polynomial(
        u, {0.255395676, 0.42718599, 0.241658202, 0.0789683061, 3.73237176e-3, -6.81114013e-3, -8.37975439e-4});
  }
  return polynomial(
      u, {0.25539567631050574, 0.42718584741395849, 0.24165819424246585, 0.078978581015706104, 3.7328924043978338e-3,
          -6.9974617369715787e-3, -8.4714325299195005e-4, 9.8197694110386427e-4, 4.3555586865754816e-5,
          -1.7435947400205158e-4, 2.7527175557227247e-5, 2.7562209161129353e-5, -1.3998283772784977e-5,
          -1.3058577122278016e-6, 4.0117496473250669e-6, -1.272567661840228e-6, -1.1352571477273626e-6});
}

/// A number with more digits than a float.
struct Pair {
  Number head, tail;
};

/// Its head is short enough to be multiplied exactly by any exponent.
Pair long_ln2(Number like) {
  if (is_double(like)) return {like.constant(0.6931471803691238), like.constant(1.9082149292705877e-10)};
  return {like.constant(0.693145751953125), like.constant(1.428606820309417e-6)};
}

/// The leading half of the digits of `x`: the product of two such numbers is exact.
Number upper_half(Number x) { return (bits(x) & (is_double(x) ? 0xfffffffff8000000 : 0xfffff000)).bitcast(x.dtype()); }

/// A number held as `(1 + excess) * 2^exponent`.
struct Power {
  Number excess, exponent;

  Number value() const { return scale(fence(1 + excess), exponent); }
};

/// `e^(head + tail)`
Power raise_e(Number head, std::optional<Number> tail = {}) {
  const Pair ln = long_ln2(head);
  const Number n = round((tail ? head + *tail : head) * log2e);
  return {expm1_series(fence(head - n * ln.head) + fence(tail.value_or(n.constant(0)) - n * ln.tail)), n.cast(int32)};
}

/// Beyond this, every exponential is zero or infinite.
int exp_limit(Number like) {
  const Format format(like.dtype());
  return format.bias + format.fraction_bits + 8;
}

Number limit(Number x) { return min(max(x, -exp_limit(x)), exp_limit(x)); }

/// Splits a positive finite number so that `1 + excess` lies between the square roots of 1/2 and 2.
Power decompose(Number x) {
  const Number whole = significand(x).cast(x.dtype());
  const Number shift = exponent(whole * std::numbers::sqrt2);
  return {fence(whole * power_of_two(-shift, x.dtype()) - 1), exponent(x) - Format(x.dtype()).fraction_bits + shift};
}

/// `ln(1 + x) = 2 atanh(x / (x + 2))`, for an excess `x`.
Number log_excess(Number x) {
  const Number s = x / (x + 2);
  return x - fence(s * (x - 2 * atanh_series(s * s)));
}

/// `finite` if `x` is positive and finite, and otherwise its logarithm.
Number finish_log(Number x, Number finite) {
  const Format format(x.dtype());
  const Number positive = replace(finite, bits(x), !is_finite(x));
  return replace(nan_if(positive, is_negative(x)), format.sign | format.infinity, magnitude(x) == 0);
}

/// `ln |x|` for finite `x`. The head is an upper half.
Pair long_log(Number x) {
  const Pair ln = long_ln2(x);
  const auto [excess, twos] = decompose(x);
  const Number divisor = fence(excess + 2);
  const Number divisor_head = upper_half(divisor);
  const Number divisor_tail = fence(excess - fence(divisor_head - 2));
  const Number s = excess / divisor;
  const Number s_head = upper_half(s);
  const Number s_tail = (fence(excess - s_head * divisor_head) - s_head * divisor_tail) / divisor;
  const Number whole = fence(twos.cast(x.dtype()) * ln.head);
  const Number small = fence(2 * (s_tail + s * atanh_series(s * s)) + twos.cast(x.dtype()) * ln.tail);
  const Number head = upper_half(whole + 2 * s_head + small);
  return {head, fence(fence(fence(whole - head) + 2 * s_head) + small)};
}

/// Word `index` of a word of zeros followed by the binary digits of `1 / 2pi`.
std::uint64_t turn_word(int index, const Format& format) {
  constexpr std::array<std::uint64_t, 19> digits = {
      0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410, 0x7f9458eaf7aef158, 0x6dc91b8e909374b8,
      0x01924bba82746487, 0x3f877ac72c4a69cf, 0xba208d7d4baed121, 0x3a671c09ad17df90, 0x4e64758e60d4ce7d,
      0x272117e2ef7e4a0e, 0xc7fe25fff7816603, 0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b,
      0x5d49eeb1faf97c5e, 0xcf41ce7de294a4ba, 0x9afed7ec47e35742, 0x1580cc11bf1edaea};
  if (index == 0) return 0;
  const int start = (index - 1) * format.width;
  return digits.at(start / 64) << start % 64 >> (64 - format.width);
}

/// Three words of those digits, from `position` bits after their start.
std::array<Number, 3> turn_digits(Number position, const Format& format) {
  const Number first = position / format.width;
  const Number shift = position % format.width;
  std::array<Number, 4> words;
  for (int i = 0; i < std::ssize(words); ++i) {
    words[i] = {position.out, position.out->constant(turn_word(i, format), format.word)};
    for (int start = 1; start <= (format.bias - format.fraction_bits) / format.width + 1; ++start) {
      words[i] = select(first == start, turn_word(start + i, format), words[i]);
    }
  }
  const auto shifted = [&](int i) { return words[i] << shift | words[i + 1] >> 1 >> (format.width - 1 - shift); };
  return {shifted(0), shifted(1), shifted(2)};
}

/// The upper half of the whole product.
Number multiply_high(Number a, Number b) {
  const int n = 4 * itemsize(a.dtype());
  const std::uint64_t low = (std::uint64_t{1} << n) - 1;
  const Number first = (a >> n) * (b & low) + ((a & low) * (b & low) >> n);
  const Number second = (a & low) * (b >> n) + (first & low);
  return (a >> n) * (b >> n) + (first >> n) + (second >> n);
}

/// `sin(|x| + quarters * pi / 2)`. The whole turns are dropped in fixed point, after Payne and Hanek.
Number sine(Number x, int quarters) {
  const Format format(x.dtype());
  const Variable reduced(abs(x));
  const Variable quadrants({x.out, x.out->constant(quarters, uint32)});
  x.out->if_((abs(x) > 0.785).reg, [&] {
    const Number m = significand(x);
    const auto digits = turn_digits((exponent(x) + (format.width - format.fraction_bits)).cast(uint32), format);
    const Number carried = multiply_high(m, digits[2]);
    const Number low = m * digits[1] + carried;
    const Number high = m * digits[0] + multiply_high(m, digits[1]) + (low < carried).cast(format.word);
    quadrants.assign((((high >> (format.width - 3)).cast(uint32) + 1) >> 1) + quarters);
    const double unit = std::ldexp(1.0, -format.width);
    const Number whole = ((high << 2).bitcast(format.signed_word) >> 2).cast(format.real);
    reduced.assign(fence(whole + low.cast(format.real) * unit) * (unit * 2 * std::numbers::pi));
  });
  const Number angle = reduced.read();
  const Number quadrant = quadrants.read();
  const Number square = angle * angle;
  const Number size = select((quadrant & 1) != 0, 1 + cos_series(square), angle + angle * sin_series(square));
  return nan_if(select((quadrant & 2) != 0, -size, size), !is_finite(x));
}

}  // namespace

Number exp(Number x) { return nan_if(raise_e(limit(x)).value(), is_nan(x)); }

Number exp2(Number x) {
  const Number n = round(limit(x));
  return nan_if(Power{expm1_series(fence(limit(x) - n) * ln2), n.cast(int32)}.value(), is_nan(x));
}

Number expm1(Number x) {
  const Power raised = raise_e(limit(x));
  return nan_if(copy_sign(select(raised.exponent == 0, raised.excess, raised.value() - 1), x), is_nan(x));
}

Number tanh(Number x) {
  const Number t = expm1(-2 * abs(x));
  return nan_if(copy_sign(select(t == -1, 1, t / (t + 2)), x), is_nan(x));
}

Number erf(Number x) {
  const Number a = min(abs(x), is_double(x) ? 6 : 4);  // From there on it rounds to 1.
  const Number far = 1 - exp(-a * a) * scaled_erfc_series(fence(4 / (a + 2) - 1));
  return nan_if(copy_sign(select(a < 1, a * erf_series(a * a), far), x), is_nan(x));
}

Number log(Number x) {
  const auto [excess, twos] = decompose(x);
  return finish_log(x, twos.cast(x.dtype()) * ln2 + log_excess(excess));
}

Number log2(Number x) {
  const auto [excess, twos] = decompose(x);
  return finish_log(x, twos.cast(x.dtype()) + log_excess(excess) * log2e);
}

Number log1p(Number x) { return select((abs(x) < 0.29) & !is_nan(x), copy_sign(log_excess(x), x), log(fence(1 + x))); }

Number power(Number x, Number y) {
  const Format format(x.dtype());
  const Pair logarithm = long_log(x);
  const Number y_head = upper_half(y);
  const Number tail = fence(y - y_head) * logarithm.head + y * logarithm.tail;
  const Number ordinary = raise_e(fence(y_head * logarithm.head), fence(tail)).value();

  const Number regular = is_finite(x) & (magnitude(x) != 0);
  const Number extreme = (!regular) | (!is_finite(y)) | (abs(y * logarithm.head) > exp_limit(x));
  const Number grows = (magnitude(x) > format.one) != is_negative(y);
  const Number saturated = replace(ordinary, select(grows, bits(x).constant(format.infinity), 0), extreme);
  const Number size = replace(saturated, format.one, magnitude(x) == format.one);

  const Number whole = (!is_finite(y)) | (floor(y) == y);
  const Number odd = is_finite(y) & whole & (floor(0.5 * y) != 0.5 * y);
  const Number undefined = is_nan(x) | is_nan(y) | (regular & is_negative(x) & !whole);
  const Number result = nan_if(replace(size, bits(copy_sign(size, x)), odd), undefined);
  return replace(result, format.one, (magnitude(y) == 0) | (bits(x) == format.one));
}

Number sin(Number x) { return (bits(sine(x, 0)) ^ (bits(x) & Format(x.dtype()).sign)).bitcast(x.dtype()); }
Number cos(Number x) { return sine(x, 1); }

}  // namespace tegula::codegen::maths
