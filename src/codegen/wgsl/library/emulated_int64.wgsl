// Both 64-bit integers are a vec2u, the low word first. Where the sign is of no account, $T stands for each.

fn split_$T(x: vec2u) -> vec2u { return x; }
fn join_$T(words: vec2u) -> vec2u { return words; }

fn add_$T(a: vec2u, b: vec2u) -> vec2u { return add_words(a, b); }
fn subtract_$T(a: vec2u, b: vec2u) -> vec2u { return a - b - vec2u(0u, u32(a.x < b.x)); }
fn negate_$T(x: vec2u) -> vec2u { return subtract_u64(vec2u(), x); }
fn multiply_high_u32(a: u32, b: u32) -> u32 {
  let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u);
}
fn multiply_$T(a: vec2u, b: vec2u) -> vec2u {
  return vec2u(a.x * b.x, multiply_high_u32(a.x, b.x) + a.x * b.y + a.y * b.x);
}

fn equal_$T(a: vec2u, b: vec2u) -> bool { return all(a == b); }
fn not_equal_$T(a: vec2u, b: vec2u) -> bool { return any(a != b); }
fn less_u64(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, (a.x < b.x), a.y == b.y); }
fn less_i64(a: vec2u, b: vec2u) -> bool { return select(i32(a.y) < i32(b.y), (a.x < b.x), a.y == b.y); }
fn less_equal_$T(a: vec2u, b: vec2u) -> bool { return !less_$T(b, a); }
fn minimum_$T(a: vec2u, b: vec2u) -> vec2u { return select(a, b, less_$T(b, a)); }
fn maximum_$T(a: vec2u, b: vec2u) -> vec2u { return select(a, b, less_$T(a, b)); }

fn is_negative(x: vec2u) -> bool { return i32(x.y) < 0; }
fn negate_if(x: vec2u, condition: bool) -> vec2u { return select(x, negate_u64(x), condition); }
fn abs_i64(x: vec2u) -> vec2u { return negate_if(x, is_negative(x)); }

fn shift_left_$T(a: vec2u, count: vec2u) -> vec2u {
  return select(vec2u(), shift_left_words(a, count.x), less_u64(count, vec2u(64u, 0u)));
}
fn shift_right_u64(a: vec2u, count: vec2u) -> vec2u {
  return select(vec2u(), shift_right_words(a, count.x), less_u64(count, vec2u(64u, 0u)));
}
fn shift_right_i64(a: vec2u, count: vec2u) -> vec2u {
  let signs = vec2u(u32(i32(a.y) >> 31u));
  return shift_right_u64(a ^ signs, count) ^ signs;
}

fn leading_zeros(x: vec2u) -> u32 { return select(countLeadingZeros(x.y), 32u + countLeadingZeros(x.x), x.y == 0u); }

// The quotient, then the remainder.
fn long_division(a: vec2u, b: vec2u) -> vec4u {
  if (all(b == vec2u())) { return vec4u(); }
  if ((a.y | b.y) == 0u) { return vec4u(a.x / b.x, 0u, a.x % b.x, 0u); }
  var quotient = vec2u();
  var rest = a;
  for (var bit = i32(leading_zeros(b)) - i32(leading_zeros(a)); bit >= 0; bit--) {
    let part = shift_left_words(b, u32(bit));
    let fits = !less_u64(rest, part);
    rest = select(rest, subtract_u64(rest, part), fits);
    quotient = shift_left_words(quotient, 1u) | vec2u(u32(fits), 0u);
  }
  return vec4u(quotient, rest);
}

fn divide_u64(a: vec2u, b: vec2u) -> vec2u { return long_division(a, b).xy; }
fn remainder_u64(a: vec2u, b: vec2u) -> vec2u { return long_division(a, b).zw; }
fn divide_i64(a: vec2u, b: vec2u) -> vec2u { return negate_if(divide_u64(abs_i64(a), abs_i64(b)), is_negative(a ^ b)); }
fn remainder_i64(a: vec2u, b: vec2u) -> vec2u {
  return negate_if(remainder_u64(abs_i64(a), abs_i64(b)), is_negative(a));
}

fn cast_u64_to_f32(x: vec2u) -> f32 {
  let spare = min(leading_zeros(x), 32u);
  let top = shift_left_words(x, spare);
  // The low word still breaks a tie.
  return f32(top.y | u32(top.x != 0u)) * bitcast<f32>((127u + 32u - spare) << 23u);
}
fn cast_i64_to_f32(x: vec2u) -> f32 { return cast_u64_to_f32(abs_i64(x)) * select(1f, -1f, is_negative(x)); }

fn cast_f32_to_u64(x: f32) -> vec2u {
  let significand = vec2u((magnitude_f32(x) & 0x7fffffu) | 0x800000u, 0u);
  let shift = i32(magnitude_f32(x) >> 23u) - 127 - 23;
  let whole = select(shift_right_words(significand, u32(-shift)), shift_left_words(significand, u32(shift)), shift > 0);
  return select(vec2u(), select(whole, ~vec2u(), x >= 0x1p64f), less_equal_f32(1f, x));
}
fn cast_f32_to_i64(x: f32) -> vec2u {
  let negative = bitcast<i32>(x) < 0;
  let limit = select(vec2u(0xffffffffu, 0x7fffffffu), vec2u(0u, 0x80000000u), negative);
  return negate_if(minimum_u64(cast_f32_to_u64(abs(x)), limit), negative);
}
