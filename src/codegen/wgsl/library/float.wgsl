// For each width that the adapter has: $F is the float, and $U the unsigned integer. Drivers assume that
// there are no NaNs and that arithmetic associates, so special values are found and placed by their bits.

// The optimiser cannot see through this, and a constant's bits may be those of an infinity.
fn from_bits_$F(bits: $U) -> $F { return bitcast<$F>(bits ^ $U(launch.zero)); }
// Makes `x` be computed as written, and rounded.
fn fence_$F(x: $F) -> $F { return from_bits_$F(bitcast<$U>(x)); }
// Equals `x`, and to the optimiser neither `x` nor its fence.
fn twin_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) | $U(launch.zero)); }
fn nan_if_$F(x: $F, condition: bool) -> $F { return bitcast<$F>(select(bitcast<$U>(x), $NAN, condition)); }

fn magnitude_$F(x: $F) -> $U { return bitcast<$U>(x) & $MAGNITUDE; }
fn is_nan_$F(x: $F) -> bool { return magnitude_$F(x) > $INFINITY; }
fn unordered_$F(a: $F, b: $F) -> bool { return max(magnitude_$F(a), magnitude_$F(b)) > $INFINITY; }

fn negate_$U(x: $U) -> $U { return $U(0) - x; }
fn negate_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) ^ $SIGN); }
fn equal_$F(a: $F, b: $F) -> bool { return (a == b) & !unordered_$F(a, b); }
fn not_equal_$F(a: $F, b: $F) -> bool { return !equal_$F(a, b); }
fn less_$F(a: $F, b: $F) -> bool { return (a < b) & !unordered_$F(a, b); }
fn less_equal_$F(a: $F, b: $F) -> bool { return (a <= b) & !unordered_$F(a, b); }
fn minimum_$F(a: $F, b: $F) -> $F { return nan_if_$F(min(a, b), unordered_$F(a, b)); }
fn maximum_$F(a: $F, b: $F) -> $F { return nan_if_$F(max(a, b), unordered_$F(a, b)); }

// Fenced, so that a product with a mask does not become a choice, which would drop a NaN.
fn cast_bool_to_$F(x: bool) -> $F { return fence_$F($F(x)); }
fn cast_$F_to_bool(x: $F) -> bool { return magnitude_$F(x) != 0; }
