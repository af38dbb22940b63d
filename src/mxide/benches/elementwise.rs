//! Times elementwise operators beside loops that were fused by hand, on one thread, in the cache and in memory.

use std::hint::black_box;
use std::time::Instant;

use mxide::{Array, Result, Symbol, op};
use mxide_kernels::vectorized;
use mxide_tensor::Scratch;

/// The least nanoseconds of many runs of each, taking turns.
fn least_times(rounds: usize, mut runs: [&mut dyn FnMut(); 2]) -> [f64; 2] {
    let mut least = [f64::INFINITY; 2];
    for _ in 0..rounds {
        for (run, least) in runs.iter_mut().zip(&mut least) {
            run();
            let start = Instant::now();
            run();
            *least = least.min(start.elapsed().as_secs_f64() * 1e9);
        }
    }
    least
}

/// Aligned as the library's arrays are.
type State = [Scratch<f32>; 4];

fn compare(name: &str, ours: impl Fn(&[Array; 4]) -> Result<()>, by_hand: fn(&mut State)) -> Result<()> {
    let times = |len: usize| -> Result<_> {
        let filled = |value_at: fn(f32) -> f32| -> Result<_> {
            let mut values = Scratch::new(len)?;
            values.iter_mut().enumerate().for_each(|(at, value)| *value = value_at(at as f32));
            Ok(values)
        };
        let mut state: State = [filled(f32::sin)?, filled(f32::cos)?, filled(|_| 0.5)?, filled(|_| 0.5)?];
        let [a, b, c, d] = state.each_ref().map(|values| Array::from_slice(&[len], values));
        let arrays = [a?, b?, c?, d?];
        let mut call = || ours(&arrays).and_then(|()| arrays[0].wait()).expect("the call is valid");
        let rounds = (40_000_000 / len).clamp(20, 1000);
        Ok(least_times(rounds, [&mut call, &mut || by_hand(black_box(&mut state))]))
    };
    let [call, _] = times(16)?;
    print!("| {name} | {:.1} |", call / 1e3);
    for len in [1 << 15, 1 << 22] {
        let [ours, by_hand] = times(len)?;
        print!(" {:.3} | {:.2} |", (ours - call) / len as f64, (ours - call) / by_hand);
    }
    println!();
    Ok(())
}

fn main() -> Result<()> {
    mxide::set_thread_count(1);
    println!(
        "| expression | µs a call | and ns an element, in the cache | times a fused loop | ns, in memory | times a fused loop |"
    );
    println!("{}|", "| --- ".repeat(6));

    let adam = op("adam_update").param("lr", 1e-3).param("wd", 1e-4).param("rescale_grad", 0.5);
    compare(
        "Adam",
        |[w, g, m, v]| adam.call_into(&[w, g, m, v], &[w]),
        |[w, g, m, v]| {
            vectorized!(
                f32,
                |_| for (((w, g), m), v) in w.iter_mut().zip(g.iter()).zip(m.iter_mut()).zip(v.iter_mut()) {
                    let gradient = g * 0.5 + *w * 1e-4;
                    *m = *m * 0.9 + gradient * 0.1;
                    *v = *v * 0.999 + gradient * gradient * 0.001;
                    *w -= 1e-3 * *m / (v.sqrt() + 1e-8);
                }
            );
        },
    )?;

    let sgd =
        op("sgd_mom_update").param("lr", 1e-3).param("wd", 1e-4).param("rescale_grad", 0.5).param("momentum", 0.9);
    compare(
        "momentum SGD",
        |[w, g, m, _]| sgd.call_into(&[w, g, m], &[w]),
        |[w, g, m, _]| {
            vectorized!(f32, |_| for ((w, g), m) in w.iter_mut().zip(g.iter()).zip(m.iter_mut()) {
                *m = *m * 0.9 - (g * 0.5 + *w * 1e-4) * 1e-3;
                *w += *m;
            });
        },
    )?;

    let x = Symbol::variable("x");
    let swish = op("elemwise_mul").symbol("swish", &[&x, &op("sigmoid").symbol("gate", &[&x])?])?.compile()?;
    compare(
        "swish",
        |[_, x, ..]| swish.call(&[x])?[0].wait(),
        |[y, x, ..]| {
            vectorized!(f32, |maths| for (y, &x) in y.iter_mut().zip(x.iter()) {
                *y = x * maths.sigmoid(x);
            });
        },
    )?;

    let gelu = op("LeakyReLU").param("act_type", "gelu");
    compare(
        "GELU",
        |[y, x, ..]| gelu.call_into(&[x], &[y]),
        |[y, x, ..]| {
            vectorized!(f32, |maths| for (y, &x) in y.iter_mut().zip(x.iter()) {
                *y = maths.gelu(x);
            });
        },
    )?;

    let elu = op("LeakyReLU").param("act_type", "elu");
    compare(
        "ELU",
        |[y, x, ..]| elu.call_into(&[x], &[y]),
        |[y, x, ..]| {
            vectorized!(f32, |maths| for (y, &x) in y.iter_mut().zip(x.iter()) {
                let negative = 0.25 * maths.exp_m1(x);
                *y = if x > 0.0 { x } else { negative };
            });
        },
    )
}
