fn split_u64(x: u64) -> vec2u { return vec2u(u32(x), u32(x >> 32u)); }
fn split_i64(x: i64) -> vec2u { return split_u64(u64(x)); }
fn split_f64(x: f64) -> vec2u { return split_u64(bitcast<u64>(x)); }

fn join_u64(words: vec2u) -> u64 { return u64(words.x) | (u64(words.y) << 32u); }
fn join_i64(words: vec2u) -> i64 { return i64(join_u64(words)); }
fn join_f64(words: vec2u) -> f64 { return bitcast<f64>(join_u64(words)); }
