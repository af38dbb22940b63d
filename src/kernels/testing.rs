use mxide_tensor::Element;
use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Repeatable values in -1..1.
pub fn noise<T: Element>(len: usize, seed: u32) -> Vec<T> {
    let mut generator = rand_mt::Mt::new(seed);
    (0..len).map(|_| T::of_f64(f64::from(generator.next_u32()) / 2f64.powi(31) - 1.0)).collect()
}

#[track_caller]
pub fn assert_close<A: Element, B: Element>(got: &[A], expected: &[B], tolerance: f64) {
    assert_eq!(got.len(), expected.len());
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        let (got, expected) = (got.as_f64(), expected.as_f64());
        assert!((got - expected).abs() <= tolerance * (1.0 + expected.abs()), "[{index}] is {got}, not {expected}");
    }
}
