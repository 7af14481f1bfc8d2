fn pack_bfloat16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fffu, is_nan_f32(x));
}

// pack2x16float promises neither a rounding nor what becomes of large values.
fn pack_float16(x: f32) -> u32 {
  let size = magnitude_f32(x);
  let normal = min((size - (112u << 23u) + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
  let rounded = select(normal, u32(round(abs(x) * 16777216.0)), size < (113u << 23u));
  return select(rounded | ((bitcast<u32>(x) >> 16u) & 0x8000u), 0x7fffu, is_nan_f32(x));
}

// unpack2x16float may flush subnormals, as the scales of quantised weights often are.
fn float16_from_bits(bits: u32) -> f32 {
  let subnormal = bitcast<u32>(f32(bits & 0x3ffu) * 0x1p-24f) | ((bits & 0x8000u) << 16u);
  return bitcast<f32>(select(bitcast<u32>(unpack2x16float(bits).x), subnormal, (bits & 0x7c00u) == 0u));
}

// A 64-bit integer as two words, the low one first.

fn widen(x: i32) -> vec2u { return vec2u(u32(x), u32(x >> 31u)); }

fn add_words(a: vec2u, b: vec2u) -> vec2u {
  let sum = a + b;
  return vec2u(sum.x, sum.y + u32(sum.x < a.x));
}

// For counts below 64.
fn shift_left_words(a: vec2u, count: u32) -> vec2u {
  let n = count & 31u;
  let near = vec2u(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n)));
  return select(near, vec2u(0u, near.x), count >= 32u);
}

fn shift_right_words(a: vec2u, count: u32) -> vec2u {
  let n = count & 31u;
  let near = vec2u((a.x >> n) | ((a.y << 1u) << (31u - n)), a.y >> n);
  return select(near, vec2u(near.y, 0u), count >= 32u);
}

var<workgroup> agreed: vec2u;

fn agree(thread: i32, value: vec2u) -> vec2u {
  if (thread == 0) { agreed = value; }
  return workgroupUniformLoad(&agreed);
}

struct Report { code: atomic<u32>, words: array<u32, 4> }

fn raise(check: u32, words: array<u32, 4>) {
  loop {
    let swap = atomicCompareExchangeWeak(&report.code, 0u, launch.first_check + check);
    if (swap.exchanged) { report.words = words; }
    if (swap.exchanged | (swap.old_value != 0u)) { break; }
  }
}

fn divide_i32(a: i32, b: i32) -> i32 { return select(a / b, 0, b == 0); }
// Vulkan leaves % undefined for negative operands.
fn remainder_i32(a: i32, b: i32) -> i32 { return select(a - a / b * b, 0, b == 0); }
