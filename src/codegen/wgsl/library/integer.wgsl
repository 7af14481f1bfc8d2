// For each width that the adapter has: $I is the signed integer of $BITS bits, and $U the unsigned.

fn negate_$U(x: $U) -> $U { return $U(0) - x; }

fn divide_$U(a: $U, b: $U) -> $U { return select(a / b, $U(0), b == 0); }
fn remainder_$U(a: $U, b: $U) -> $U { return select(a % b, $U(0), b == 0); }

fn shift_left_$I(a: $I, count: $I) -> $I { return $I(shift_left_$U($U(a), $U(count))); }
fn shift_left_$U(a: $U, count: $U) -> $U { return select(a << u32(count), $U(0), count >= $BITS); }
fn shift_right_$I(a: $I, count: $I) -> $I { return a >> u32(min($U(count), $U($BITS - 1))); }
fn shift_right_$U(a: $U, count: $U) -> $U { return select(a >> u32(count), $U(0), count >= $BITS); }

// The upper half of the whole product.
fn multiply_high_$U(a: $U, b: $U) -> $U {
  let n = $BITSu / 2u;
  let low = ~$U(0) >> n;
  let first = (a >> n) * (b & low) + (((a & low) * (b & low)) >> n);
  let second = (a & low) * (b >> n) + (first & low);
  return (a >> n) * (b >> n) + (first >> n) + (second >> n);
}
