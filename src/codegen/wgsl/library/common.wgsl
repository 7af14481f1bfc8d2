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
