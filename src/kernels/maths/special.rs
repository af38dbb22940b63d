//! The error function and the gamma function. The polynomials interpolate at Chebyshev's points.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, PI};

use mxide_tensor::{DType, Float};

use super::{Maths, abs, by_type, clamp, number};

/// `erf(x) / x` in x², for x up to 1.
const ERF_SINGLE: [f64; 7] =
    [FRAC_2_SQRT_PI, -0.37612626, 0.11283594, -0.026854211, 0.0051890872, -0.00080168643, 7.875875e-05];
const ERF_DOUBLE: [f64; 12] = [
    FRAC_2_SQRT_PI,
    -0.37612638903183543,
    0.11283791670945006,
    -0.02686617064323777,
    0.0052239776071164225,
    -0.0008548325975389692,
    0.00012055294904839707,
    -1.492473690741966e-05,
    1.6447424703317362e-06,
    -1.6208483801871705e-07,
    1.3720064546777686e-08,
    -7.795898827002142e-10,
];
/// `ln erfc(1 + t)`, for t up to 3. It spares f32 a division.
const ERF_TAIL_SINGLE: [f64; 9] = [
    -1.8496056,
    -2.6389675,
    -0.8431064,
    -0.041571494,
    0.010072461,
    -0.0020506207,
    0.0003188289,
    -3.267813e-05,
    1.6140616e-06,
];
/// The logarithm of the normal distribution's tail beyond x, for x up to 6. It minimises the tail's absolute error.
const NORMAL_TAIL_SINGLE: [f64; 10] = [
    -LN_2,
    -0.7978861,
    -0.31829038,
    -0.036416925,
    0.0049390593,
    -0.00012301368,
    -0.00012342342,
    2.9291321e-05,
    -3.0036044e-06,
    1.2179603e-07,
];
/// `erfc(x) exp(x²) (x + 2)` in `(x - 2) / (x + 2)`, for x from 0.45 to 4, and to 6.
const ERFC_SINGLE: [f64; 8] =
    [1.0215827, -0.6871608, 0.27947366, -0.03643423, -0.021540198, 0.006342047, 0.0031667454, -0.000120603676];
const ERFC_DOUBLE: [f64; 19] = [
    1.021582705242023,
    -0.6871606844138103,
    0.2794720925560616,
    -0.036442231506933744,
    -0.021510661890156133,
    0.006479185070575657,
    0.0030906120847890737,
    -0.00083729612547808,
    -0.0006630740031248286,
    3.437212029933751e-05,
    0.00014447627112346107,
    3.414545309546636e-05,
    -2.1732748363555544e-05,
    -1.6118370838881322e-05,
    -9.825734273737702e-07,
    3.695226209812943e-06,
    1.6943669769393872e-06,
    -2.197988550645835e-07,
    -2.8685374863353527e-07,
];
/// `(Γ(2 + t) - 1) / t`, for t within ±½.
const GAMMA: [f64; 18] = [
    0.4227843350984671,
    0.4118403304264397,
    0.08157691924711025,
    0.0742490107535019,
    -0.00026698207129733937,
    0.011154045719407263,
    -0.002852645716731871,
    0.002103933288481185,
    -0.0009195759739844205,
    0.0004903895184934823,
    -0.0002409169950366213,
    0.00012166158508350245,
    -6.095630515446432e-05,
    3.0535271071835075e-05,
    -1.4605147247966914e-05,
    7.30685756221295e-06,
    -5.085355881064242e-06,
    2.5431723243464746e-06,
];
/// What Stirling's series adds to `ln Γ(x)`, times x, in 1 / x².
const STIRLING: [f64; 5] = [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0];
const LN_SQRT_2_PI: f64 = 0.918_938_533_204_672_8;
/// Up to here Γ is a product, which makes every factorial that f64 can hold exact.
const MOST_FACTORS: usize = 23;

/// `Γ(x) = (1 + excess) × product / divisor`.
struct Recurrence {
    excess: f64,
    product: f64,
    divisor: f64,
}

impl Maths {
    /// For x within ±1.
    #[inline(always)]
    fn small_erf<T: Float>(self, x: T) -> T {
        x * self.polynomial(x * x, by_type::<T, &[f64]>(&ERF_SINGLE, &ERF_DOUBLE))
    }

    /// `erfc(x) exp(x²)`, for x from 0.45 on.
    #[inline(always)]
    fn scaled_erfc<T: Float>(self, x: T) -> T {
        let inverse = T::ONE / (x + number(2.0));
        inverse * self.polynomial((x - number(2.0)) * inverse, by_type::<T, &[f64]>(&ERFC_SINGLE, &ERFC_DOUBLE))
    }

    #[inline(always)]
    pub fn erf<T: Float>(self, x: T) -> T {
        let complement = if T::DTYPE == DType::F32 {
            self.bounded_exp(self.polynomial(clamp(abs(x) - T::ONE, 0.0, 3.0), &ERF_TAIL_SINGLE))
        } else {
            let size = clamp(abs(x), 1.0, 6.0);
            self.scaled_erfc(size) * self.bounded_exp(-size * size)
        };
        if abs(x) > T::ONE { (T::ONE - complement).copysign(x) } else { self.small_erf(x) }
    }

    #[inline(always)]
    pub fn gelu<T: Float>(self, x: T) -> T {
        if T::DTYPE == DType::F32 {
            // One polynomial serves here, where the error function needs two for its relative accuracy near 0.
            let distance = if abs(x) > number(6.0) { number(6.0) } else { abs(x) };
            let tail = self.bounded_exp(self.polynomial(distance, &NORMAL_TAIL_SINGLE));
            let lower_tail = if x < number(-6.0) { T::ZERO } else { tail };
            return x * if x > T::ZERO { T::ONE - tail } else { lower_tail };
        }
        let half = x * number(0.5);
        self.mul_add(half, self.erf(x * T::FRAC_1_SQRT_2()), half)
    }

    /// The inverse of the error function.
    #[inline(always)]
    pub(crate) fn erfinv<T: Float>(self, y: T) -> T {
        const WINITZKI: f64 = 0.147;
        let size = abs(y);
        // Winitzki's approximation is good to three digits, and each step of Halley's method trebles those.
        let logarithm = self.ln((T::ONE - size) * (T::ONE + size));
        let middle = self.mul_add(logarithm, number(0.5), number(2.0 / (PI * WINITZKI)));
        let square = (middle * middle - logarithm * number(1.0 / WINITZKI)).sqrt() - middle;
        let guess = if size < number(0.1) { size * number(1.0 / FRAC_2_SQRT_PI) } else { square.sqrt() };
        let better = self.improve_erfinv(guess, size);
        let best = self.improve_erfinv(better, size);
        let best = if T::DTYPE == DType::F32 { best } else { self.improve_erfinv(best, size) };
        if size == T::ONE { y * T::HIGHEST } else { best.copysign(y) }
    }

    #[inline(always)]
    fn improve_erfinv<T: Float>(self, x: T, y: T) -> T {
        let bell = self.bounded_exp(-x * x);
        let miss = if y < number(0.5) { self.small_erf(x) - y } else { T::ONE - y - self.scaled_erfc(x) * bell };
        x - miss / self.mul_add(bell, number(FRAC_2_SQRT_PI), x * miss)
    }

    /// For x from -½ to [`MOST_FACTORS`].
    #[inline(always)]
    fn gamma_recurrence(self, x: f64) -> Recurrence {
        let whole = x.round_ties_even();
        let fraction = x - whole;
        let mut product = 1.0;
        for factor in 2..MOST_FACTORS {
            product *= if (factor as f64) < whole { factor as f64 + fraction } else { 1.0 };
        }
        let below_two = if whole < 1.0 { x * (x + 1.0) } else { x };
        let divisor = if whole < 2.0 { below_two } else { 1.0 };
        Recurrence { excess: fraction * self.polynomial(fraction, &GAMMA), product, divisor }
    }

    #[inline(always)]
    fn stirling_series(self, x: f64) -> f64 {
        let inverse = 1.0 / x;
        inverse * self.polynomial(inverse * inverse, &STIRLING)
    }

    #[inline(always)]
    fn sin_pi(self, x: f64) -> f64 {
        let quarters = (2.0 * x).round_ties_even();
        self.sin_cos_of_parts(quarters, (x - 0.5 * quarters) * PI).0
    }

    /// NaN at the poles, and near overflow.
    #[inline(always)]
    pub(crate) fn usual_gamma<T: Float>(self, x: T) -> T {
        let x = x.as_f64();
        let is_reflected = x < -0.5;
        let argument = if is_reflected { -x } else { x };
        let Recurrence { excess, product, divisor } = self.gamma_recurrence(argument);
        let power = self.usual_positive_pow(argument, argument - 0.5);
        let large = power * self.exp(-argument) * self.exp(LN_SQRT_2_PI + self.stirling_series(argument));
        let direct = if argument <= MOST_FACTORS as f64 { (1.0 + excess) * product / divisor } else { large };
        let sine = self.sin_pi(x);
        let reflected = if sine == 0.0 { f64::NAN } else { PI / (argument * sine * direct) };
        number(if is_reflected { reflected } else { direct })
    }

    /// The logarithm of the gamma function's magnitude. NaN below -½, where it cancels, and near overflow.
    #[inline(always)]
    pub(crate) fn usual_ln_gamma<T: Float>(self, x: T) -> T {
        let x = x.as_f64();
        let Recurrence { excess, product, divisor } = self.gamma_recurrence(x);
        let is_small = x <= MOST_FACTORS as f64;
        // One of the product and the divisor is 1.
        let logarithm = self.ln(if is_small { product * divisor.abs() } else { x });
        let small = self.ln_1p(excess) + if x < 1.5 { -logarithm } else { logarithm };
        let large = self.mul_add(x - 0.5, logarithm - 1.0, LN_SQRT_2_PI - 0.5 + self.stirling_series(x));
        let result = if is_small { small } else { large };
        number(if (-0.5..1e300).contains(&x) { result } else { f64::NAN })
    }
}
