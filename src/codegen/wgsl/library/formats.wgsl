// What differs between the floats: their formats, and polynomials that are good to the last digit of each.

const fraction_bits_f32 = 23i;
const bias_f32 = 127i;
const sign_bit_f32 = 0x80000000u;
const magnitude_mask_f32 = 0x7fffffffu;
const upper_half_mask_f32 = 0xfffff000u;
const infinity_bits_f32 = 0x7f800000u;
const minus_infinity_bits_f32 = 0xff800000u;
const nan_bits_f32 = 0x7fc00000u;
// The head is short enough to be multiplied exactly by any exponent.
const ln2_head_f32: f32 = 0.693145751953125;
const ln2_tail_f32: f32 = 1.428606820309417e-6;
// From here on, erf rounds to 1.
const erf_limit_f32: f32 = 4.0;

// e^x - 1, for |x| up to ln(2) / 2
fn expm1_series_f32(x: f32) -> f32 {
  return x + x * x * (1.0 / 2.0 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (
    1.0 / 720.0 + x * (1.0 / 5040.0))))));
}
// atanh(x) / x - 1, where z is x^2, for |x| up to 0.172
fn atanh_series_f32(z: f32) -> f32 {
  return z * (1.0 / 3.0 + z * (1.0 / 5.0 + z * (1.0 / 7.0 + z * (1.0 / 9.0 + z * (1.0 / 11.0)))));
}
// sin(x) / x - 1 and cos(x) - 1, for |x| up to pi / 4
fn sin_series_f32(z: f32) -> f32 {
  return z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0))));
}
fn cos_series_f32(z: f32) -> f32 {
  return z * (-1.0 / 2.0 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 + z * (-1.0 / 3628800.0)))));
}
// Chebyshev fits: of erf(x) / x for |x| up to 1, and of erfc(x) e^(x^2) from there on, where u is 4 / (x + 2) - 1
fn erf_series_f32(z: f32) -> f32 {
  return 1.12837917 + z * (-0.376126267 + z * (0.112835947 + z * (-0.026854212 + z * (5.18908742e-3 + z * (
    -8.01686429e-4 + z * 7.87587506e-5)))));
}
fn scaled_erfc_series_f32(u: f32) -> f32 {
  return 0.255395676 + u * (0.42718599 + u * (0.241658202 + u * (0.0789683061 + u * (3.73237176e-3 + u * (
    -6.81114013e-3 + u * -8.37975439e-4)))));
}

// A word of zeros, then the binary digits of 1 / 2pi.
const turn_table_f32 = array(
  0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau,
);

const fraction_bits_f64 = 52i;
const bias_f64 = 1023i;
const sign_bit_f64 = 0x8000000000000000lu;
const magnitude_mask_f64 = 0x7ffffffffffffffflu;
const upper_half_mask_f64 = 0xfffffffff8000000lu;
const infinity_bits_f64 = 0x7ff0000000000000lu;
const minus_infinity_bits_f64 = 0xfff0000000000000lu;
const nan_bits_f64 = 0x7ff8000000000000lu;
const ln2_head_f64: f64 = 0.6931471803691238;
const ln2_tail_f64: f64 = 1.9082149292705877e-10;
const erf_limit_f64: f64 = 6.0;

fn expm1_series_f64(x: f64) -> f64 {
  return x + x * x * (1.0 / 2.0 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x * (
    1.0 / 5040.0 + x * (1.0 / 40320.0 + x * (1.0 / 362880.0 + x * (1.0 / 3628800.0 + x * (1.0 / 39916800.0 + x * (
    1.0 / 479001600.0 + x * (1.0 / 6227020800.0))))))))))));
}
fn atanh_series_f64(z: f64) -> f64 {
  return z * (1.0 / 3.0 + z * (1.0 / 5.0 + z * (1.0 / 7.0 + z * (1.0 / 9.0 + z * (1.0 / 11.0 + z * (1.0 / 13.0 + z * (
    1.0 / 15.0 + z * (1.0 / 17.0 + z * (1.0 / 19.0 + z * (1.0 / 21.0 + z * (1.0 / 23.0)))))))))));
}
fn sin_series_f64(z: f64) -> f64 {
  return z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0 + z * (
    -1.0 / 39916800.0 + z * (1.0 / 6227020800.0 + z * (-1.0 / 1307674368000.0 + z * (1.0 / 355687428096000.0))))))));
}
fn cos_series_f64(z: f64) -> f64 {
  return z * (-1.0 / 2.0 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 + z * (-1.0 / 3628800.0 + z * (
    1.0 / 479001600.0 + z * (-1.0 / 87178291200.0 + z * (
    1.0 / 20922789888000.0 + z * (-1.0 / 6402373705728000.0)))))))));
}
fn erf_series_f64(z: f64) -> f64 {
  return 1.1283791670955126 + z * (-0.37612638903183748 + z * (0.11283791670954879 + z * (
    -0.026866170645076793 + z * (5.2239776248180145e-3 + z * (-8.5483269808337899e-4 + z * (
    1.2055331111642711e-4 + z * (-1.4925595266831182e-5 + z * (1.6461000484121368e-6 + z * (
    -1.6350312701054695e-7 + z * (1.4659775274047436e-8 + z * (
    -1.1372848856791674e-9 + z * 5.9571761477489114e-11)))))))))));
}
fn scaled_erfc_series_f64(u: f64) -> f64 {
  return 0.25539567631050574 + u * (0.42718584741395849 + u * (0.24165819424246585 + u * (0.078978581015706104 + u * (
    3.7328924043978338e-3 + u * (-6.9974617369715787e-3 + u * (-8.4714325299195005e-4 + u * (
    9.8197694110386427e-4 + u * (4.3555586865754816e-5 + u * (-1.7435947400205158e-4 + u * (
    2.7527175557227247e-5 + u * (2.7562209161129353e-5 + u * (-1.3998283772784977e-5 + u * (
    -1.3058577122278016e-6 + u * (4.0117496473250669e-6 + u * (
    -1.272567661840228e-6 + u * -1.1352571477273626e-6)))))))))))))));
}

const turn_table_f64 = array(
  0lu, 0x28be60db9391054alu, 0x7f09d5f47d4d3770lu, 0x36d8a5664f10e410lu, 0x7f9458eaf7aef158lu,
  0x6dc91b8e909374b8lu, 0x01924bba82746487lu, 0x3f877ac72c4a69cflu, 0xba208d7d4baed121lu, 0x3a671c09ad17df90lu,
  0x4e64758e60d4ce7dlu, 0x272117e2ef7e4a0elu, 0xc7fe25fff7816603lu, 0xfbcbc462d6829b47lu, 0xdb4d9fb3c9f2c26dlu,
  0xd3d18fd9a797fa8blu, 0x5d49eeb1faf97c5elu, 0xcf41ce7de294a4balu, 0x9afed7ec47e35742lu, 0x1580cc11bf1edaealu,
);

fn fast_exp2_f64(x: f64) -> f64 { return exp2_f64(x); }
fn rsqrt_f64(x: f64) -> f64 { return 1.0 / fence_f64(sqrt(x)); }

// lavapipe's own leave large numbers as they are, and round some ties to odd.
fn trunc_f64(x: f64) -> f64 { return copy_sign_f64(floor(abs(x)), x); }
fn round_f64(x: f64) -> f64 {
  let whole = floor(abs(x));
  let rest = abs(x) - whole;
  let up = (rest > 0.5) | ((rest == 0.5) & (floor(0.5 * whole) != 0.5 * whole));
  return replace_f64(copy_sign_f64(whole + f64(up), x), bitcast<u64>(x), !is_finite_f64(x));
}
