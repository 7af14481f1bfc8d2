// For each width that the adapter has: $F is the float of $BITS bits, and $U the unsigned integer. Drivers assume that
// there are no NaNs and that arithmetic associates, so special values are found and placed by their bits.

// The optimiser cannot see through this, and a constant's bits may be those of an infinity.
fn from_bits_$F(bits: $U) -> $F { return bitcast<$F>(bits ^ $U(launch.zero)); }
// Makes `x` be computed as written, and rounded.
fn fence_$F(x: $F) -> $F { return from_bits_$F(bitcast<$U>(x)); }
// Equals `x`, and to the optimiser neither `x` nor its fence.
fn twin_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) | $U(launch.zero)); }
fn replace_$F(x: $F, bits: $U, condition: bool) -> $F { return bitcast<$F>(select(bitcast<$U>(x), bits, condition)); }
fn nan_if_$F(x: $F, condition: bool) -> $F { return replace_$F(x, nan_bits_$F, condition); }

fn magnitude_$F(x: $F) -> $U { return bitcast<$U>(x) & magnitude_mask_$F; }
fn is_nan_$F(x: $F) -> bool { return magnitude_$F(x) > infinity_bits_$F; }
fn is_finite_$F(x: $F) -> bool { return magnitude_$F(x) < infinity_bits_$F; }
fn is_negative_$F(x: $F) -> bool { return bitcast<$U>(x) >= sign_bit_$F; }
fn unordered_$F(a: $F, b: $F) -> bool { return max(magnitude_$F(a), magnitude_$F(b)) > infinity_bits_$F; }
fn copy_sign_$F(x: $F, like: $F) -> $F { return bitcast<$F>(magnitude_$F(x) | (bitcast<$U>(like) & sign_bit_$F)); }

// |x| is significand * 2^(exponent - fraction_bits).
fn exponent_$F(x: $F) -> i32 { return max(i32(magnitude_$F(x) >> u32(fraction_bits_$F)), 1) - bias_$F; }
fn significand_$F(x: $F) -> $U {
  return magnitude_$F(x) - ($U(exponent_$F(x) + bias_$F - 1) << u32(fraction_bits_$F));
}
fn power_of_two_$F(n: i32) -> $F { return bitcast<$F>($U(n + bias_$F) << u32(fraction_bits_$F)); }
// x * 2^n, for n up to twice the largest exponent.
fn scale_$F(x: $F, n: i32) -> $F { return fence_$F(x * power_of_two_$F(n >> 1u)) * power_of_two_$F(n - (n >> 1u)); }
// The leading half of the digits of `x`: the product of two such numbers is exact.
fn upper_half_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) & upper_half_mask_$F); }

fn negate_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) ^ sign_bit_$F); }
fn equal_$F(a: $F, b: $F) -> bool { return (a == b) & !unordered_$F(a, b); }
fn not_equal_$F(a: $F, b: $F) -> bool { return !equal_$F(a, b); }
fn less_$F(a: $F, b: $F) -> bool { return (a < b) & !unordered_$F(a, b); }
fn less_equal_$F(a: $F, b: $F) -> bool { return (a <= b) & !unordered_$F(a, b); }
fn minimum_$F(a: $F, b: $F) -> $F { return nan_if_$F(min(a, b), unordered_$F(a, b)); }
fn maximum_$F(a: $F, b: $F) -> $F { return nan_if_$F(max(a, b), unordered_$F(a, b)); }

// Fenced, so that a product with a mask does not become a choice, which would drop a NaN.
fn cast_bool_to_$F(x: bool) -> $F { return fence_$F($F(x)); }
fn cast_$F_to_bool(x: $F) -> bool { return magnitude_$F(x) != 0; }
fn cast_$F_to_i32(x: $F) -> i32 { return select(select(i32(x), 0x7fffffffi, x >= 0x1p31), 0i, is_nan_$F(x)); }
fn cast_$F_to_u32(x: $F) -> u32 { return select(select(u32(x), 0xffffffffu, x >= 0x1p32), 0u, is_nan_$F(x)); }

// A driver may multiply by the reciprocal, which flushes to zero for the largest divisors.
fn divide_$F(a: $F, b: $F) -> $F {
  let shrink = select($F(1), $F(0.25), abs(b) > power_of_two_$F(bias_$F - 1));
  return (a * shrink) / (b * shrink);
}

// Exact, by long division of the significands.
fn remainder_$F(a: $F, b: $F) -> $F {
  if (!is_finite_$F(a) | is_nan_$F(b) | (magnitude_$F(b) == 0)) { return from_bits_$F(nan_bits_$F); }
  if (magnitude_$F(a) < magnitude_$F(b)) { return a; }
  var rest = significand_$F(a);
  var gap = exponent_$F(a) - exponent_$F(b);
  loop {
    let shift = min(gap, $BITS - 1 - fraction_bits_$F);
    rest = (rest << u32(shift)) % significand_$F(b);
    gap -= shift;
    if (gap == 0) { break; }
  }
  return copy_sign_$F(scale_$F($F(rest), exponent_$F(b) - fraction_bits_$F), a);
}
