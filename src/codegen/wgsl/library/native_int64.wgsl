fn split_u64(x: u64) -> vec2u { return vec2u(u32(x), u32(x >> 32u)); }
fn split_i64(x: i64) -> vec2u { return split_u64(u64(x)); }
fn split_f64(x: f64) -> vec2u { return split_u64(bitcast<u64>(x)); }

fn join_u64(words: vec2u) -> u64 { return u64(words.x) | (u64(words.y) << 32u); }
fn join_i64(words: vec2u) -> i64 { return i64(join_u64(words)); }
fn join_f64(words: vec2u) -> f64 { return bitcast<f64>(join_u64(words)); }

fn cast_f32_to_i64(x: f32) -> i64 {
  return select(select(i64(x), 0x7fffffffffffffffli, x >= 0x1p63f), i64(0), is_nan_f32(x));
}
fn cast_f32_to_u64(x: f32) -> u64 { return select(select(u64(x), ~u64(0), x >= 0x1p64f), u64(0), is_nan_f32(x)); }

fn cast_f64_to_i64(x: f64) -> i64 {
  return select(select(i64(x), 0x7fffffffffffffffli, x >= 0x1p63), i64(0), is_nan_f64(x));
}
fn cast_f64_to_u64(x: f64) -> u64 { return select(select(u64(x), ~u64(0), x >= 0x1p64), u64(0), is_nan_f64(x)); }

// In some shaders NVIDIA's driver 580 gets the quotient of a negative i64 and a constant wrong. So sizes are divided.
fn size_of_i64(x: i64) -> u64 { return select(u64(x), negate_u64(u64(x)), x < 0); }
fn with_sign(size: u64, negative: bool) -> i64 { return i64(select(size, negate_u64(size), negative)); }
fn divide_i64(a: i64, b: i64) -> i64 { return with_sign(divide_u64(size_of_i64(a), size_of_i64(b)), (a ^ b) < 0); }
fn remainder_i64(a: i64, b: i64) -> i64 { return with_sign(remainder_u64(size_of_i64(a), size_of_i64(b)), a < 0); }
