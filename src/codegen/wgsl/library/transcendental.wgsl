// With $F and $U as in float.wgsl. WGSL's own functions are loose near their zeros and undefined for large or special
// arguments, and Vulkan has none for f64.

const log2_e = 1.4426950408889634;
const ln2 = 0.6931471805599453;

// A number held as (1 + excess) * 2^exponent.
struct Power_$F { excess: $F, exponent: i32 }

// e^(head + tail)
fn raise_e_$F(head: $F, tail: $F) -> Power_$F {
  let n = round((head + tail) * log2_e);
  return Power_$F(expm1_series_$F(fence_$F(head - n * ln2_head_$F) + fence_$F(tail - n * ln2_tail_$F)), i32(n));
}
fn evaluate_$F(power: Power_$F) -> $F { return scale_$F(fence_$F(1.0 + power.excess), power.exponent); }

// Beyond this, every exponential is zero or infinite.
const exp_limit_$F = $F(bias_$F + fraction_bits_$F + 8);
fn limit_$F(x: $F) -> $F { return clamp(x, -exp_limit_$F, exp_limit_$F); }

fn exp_$F(x: $F) -> $F { return nan_if_$F(evaluate_$F(raise_e_$F(limit_$F(x), $F(0))), is_nan_$F(x)); }

fn exp2_$F(x: $F) -> $F {
  let n = round(limit_$F(x));
  return nan_if_$F(evaluate_$F(Power_$F(expm1_series_$F(fence_$F(limit_$F(x) - n) * ln2), i32(n))), is_nan_$F(x));
}

fn expm1_$F(x: $F) -> $F {
  let power = raise_e_$F(limit_$F(x), $F(0));
  return nan_if_$F(copy_sign_$F(select(evaluate_$F(power) - 1.0, power.excess, power.exponent == 0), x), is_nan_$F(x));
}

fn tanh_$F(x: $F) -> $F {
  let t = expm1_$F(-2.0 * abs(x));
  return nan_if_$F(copy_sign_$F(select(t / (t + 2.0), $F(1), t == -1.0), x), is_nan_$F(x));
}

fn erf_$F(x: $F) -> $F {
  let a = min(abs(x), erf_limit_$F);
  let far = 1.0 - exp_$F(-a * a) * scaled_erfc_series_$F(fence_$F(4.0 / (a + 2.0) - 1.0));
  return nan_if_$F(copy_sign_$F(select(far, a * erf_series_$F(a * a), a < 1.0), x), is_nan_$F(x));
}

// Splits a positive finite number so that 1 + excess lies between the square roots of 1/2 and 2.
fn decompose_$F(x: $F) -> Power_$F {
  let whole = $F(significand_$F(x));
  let shift = exponent_$F(whole * 1.4142135623730951);
  return Power_$F(fence_$F(whole * power_of_two_$F(-shift) - 1.0), exponent_$F(x) - fraction_bits_$F + shift);
}

// ln(1 + x) = 2 atanh(x / (x + 2)), for an excess `x`.
fn log_excess_$F(x: $F) -> $F {
  let s = x / (x + 2.0);
  return x - fence_$F(s * (x - 2.0 * atanh_series_$F(s * s)));
}

// `finite` if `x` is positive and finite, and otherwise its logarithm.
fn finish_log_$F(x: $F, finite: $F) -> $F {
  let positive = replace_$F(finite, bitcast<$U>(x), !is_finite_$F(x));
  return replace_$F(nan_if_$F(positive, is_negative_$F(x)), minus_infinity_bits_$F, magnitude_$F(x) == 0);
}

fn log_$F(x: $F) -> $F {
  let parts = decompose_$F(x);
  return finish_log_$F(x, $F(parts.exponent) * ln2 + log_excess_$F(parts.excess));
}

fn log2_$F(x: $F) -> $F {
  let parts = decompose_$F(x);
  return finish_log_$F(x, $F(parts.exponent) + log_excess_$F(parts.excess) * log2_e);
}

fn log1p_$F(x: $F) -> $F {
  return select(log_$F(fence_$F(1.0 + x)), copy_sign_$F(log_excess_$F(x), x), less_$F(abs(x), $F(0.29)));
}

// ln(x) for positive finite `x`, as an upper half and the rest, which together hold more digits than a float.
fn long_log_$F(x: $F) -> vec2<$F> {
  let parts = decompose_$F(x);
  let divisor = fence_$F(parts.excess + 2.0);
  let divisor_head = upper_half_$F(divisor);
  let divisor_tail = fence_$F(parts.excess - fence_$F(divisor_head - 2.0));
  let s = parts.excess / divisor;
  let s_head = upper_half_$F(s);
  let s_tail = (fence_$F(parts.excess - s_head * divisor_head) - s_head * divisor_tail) / divisor;
  let whole = fence_$F($F(parts.exponent) * ln2_head_$F);
  let small = fence_$F(2.0 * (s_tail + s * atanh_series_$F(s * s)) + $F(parts.exponent) * ln2_tail_$F);
  let head = upper_half_$F(whole + 2.0 * s_head + small);
  return vec2(head, fence_$F(fence_$F(fence_$F(whole - head) + 2.0 * s_head) + small));
}

fn power_$F(x: $F, y: $F) -> $F {
  let logarithm = long_log_$F(x);
  let y_head = upper_half_$F(y);
  let tail = fence_$F(y - y_head) * logarithm.x + y * logarithm.y;
  let ordinary = evaluate_$F(raise_e_$F(fence_$F(y_head * logarithm.x), fence_$F(tail)));

  let one = bitcast<$U>($F(1));
  let regular = is_finite_$F(x) & (magnitude_$F(x) != 0);
  let extreme = !regular | !is_finite_$F(y) | (abs(y * logarithm.x) > exp_limit_$F);
  let grows = (magnitude_$F(x) > one) != is_negative_$F(y);
  let saturated = replace_$F(ordinary, select($U(0), infinity_bits_$F, grows), extreme);
  let size = replace_$F(saturated, one, magnitude_$F(x) == one);

  let whole = !is_finite_$F(y) | (floor(y) == y);
  let odd = is_finite_$F(y) & whole & (floor(0.5 * y) != 0.5 * y);
  let undefined = unordered_$F(x, y) | (regular & is_negative_$F(x) & !whole);
  let result = nan_if_$F(replace_$F(size, bitcast<$U>(copy_sign_$F(size, x)), odd), undefined);
  return replace_$F(result, one, (magnitude_$F(y) == 0) | (bitcast<$U>(x) == one));
}

// A word's worth of the digits of 1 / 2pi, from `position` bits after the start of the table.
fn turn_digits_$F(position: u32) -> $U {
  let word = position / $BITSu;
  let shift = position % $BITSu;
  return (turn_table_$F[word] << shift) | ((turn_table_$F[word + 1u] >> 1u) >> ($BITSu - 1u - shift));
}

// sin(|x| + quarters * pi / 2). The whole turns are dropped in fixed point, after Payne and Hanek.
fn sine_$F(x: $F, quarters: u32) -> $F {
  var angle = abs(x);
  var quadrant = quarters;
  if (angle > 0.785) {
    let m = significand_$F(x);
    let first = u32(exponent_$F(x) - fraction_bits_$F + $BITS);
    let middle = turn_digits_$F(first + $BITSu);
    let carried = multiply_high_$U(m, turn_digits_$F(first + 2u * $BITSu));
    let low = m * middle + carried;
    let high = m * turn_digits_$F(first) + multiply_high_$U(m, middle) + $U(low < carried);
    quadrant += (u32(high >> ($BITSu - 3u)) + 1u) >> 1u;
    let unit = power_of_two_$F(-$BITS);
    angle = fence_$F($F($I(high << 2u) >> 2u) + $F(low) * unit) * (unit * 6.283185307179586);
  }
  let square = angle * angle;
  let size = select(angle + angle * sin_series_$F(square), 1.0 + cos_series_$F(square), (quadrant & 1u) != 0u);
  return nan_if_$F(select(size, -size, (quadrant & 2u) != 0u), !is_finite_$F(x));
}

fn sin_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(sine_$F(x, 0u)) ^ (bitcast<$U>(x) & sign_bit_$F)); }
fn cos_$F(x: $F) -> $F { return sine_$F(x, 1u); }
