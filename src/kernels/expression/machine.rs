//! Runs bytecode on blocks of values.
//!
//! For floats the accumulator is eight vector registers, and cheap instructions are inline, so that dispatching one hides
//! behind the arithmetic of the last. Costly functions, and all of those of integers, are loops over a block in memory.

use std::ptr::NonNull;

use mxide_tensor::prefetch::prefetch_nearest;
use mxide_tensor::{Element, Float};

use super::bytecode::{Bytecode, Instruction, Operand};
use super::opcode::*;
use super::{Binary, Unary};
use crate::Maths;
use crate::vector::{Vector, VectorKernel, dispatch, from_lanes, lanes_of, zip_lanes};

const REGISTERS: usize = 8;
/// The elements in the largest block of floats. Memory for a slot has a whole number of these.
pub const BLOCK: usize = 128;
const PREFETCH_BYTES: usize = 3 << 10;
/// Integers pay a call for each instruction, so their blocks are longer.
const INTEGER_BLOCK: usize = 4 * BLOCK;

/// The memory of one slot.
#[derive(Clone, Copy)]
pub struct Place<T> {
    start: NonNull<T>,
    /// All ones if it moves on from block to block, and 0 if each block uses the same memory.
    mask: usize,
}

impl<T> Place<T> {
    pub fn streaming(start: NonNull<T>) -> Self {
        Self { start, mask: usize::MAX }
    }

    pub fn fixed(start: NonNull<T>) -> Self {
        Self { start, mask: 0 }
    }

    #[inline(always)]
    fn at(self, element: usize) -> *mut T {
        self.start.as_ptr().wrapping_add(element & self.mask)
    }
}

/// One pass of some bytecode over `len` elements.
pub struct Pass<'a, T> {
    code: &'a Bytecode,
    constants: &'a [T],
    places: &'a [Place<T>],
    len: usize,
    prefetched: &'a [Place<T>],
}

/// A type that programs are computed in.
pub trait Lane: Element {
    /// The elements that a fixed place must have.
    const FIXED_LEN: usize;

    fn run(pass: Pass<Self>);
}

impl<'a, T: Lane> Pass<'a, T> {
    /// # Safety
    /// There is a place for each slot. A streaming one has `len` initialised elements, rounded up to a [`BLOCK`], and a
    /// fixed one [`Lane::FIXED_LEN`]. Those of results and temporaries are writable, and nothing else uses them until the
    /// pass has run.
    pub unsafe fn new(code: &'a Bytecode, constants: &'a [T], places: &'a [Place<T>], len: usize) -> Self {
        assert_eq!(constants.len(), code.constants.len());
        Self { code, constants, places, len, prefetched: &[] }
    }

    /// For places that are in no cache. The machine goes to them in turns, so it would wait for each in turn.
    pub fn prefetching(self, prefetched: &'a [Place<T>]) -> Self {
        Self { prefetched, ..self }
    }

    pub fn run(self) {
        T::run(self);
    }

    /// The first `len` values of an operand's block. Those of a constant are put in `spare`.
    ///
    /// # Safety
    /// They lie within one block, and nothing writes to them while they are borrowed.
    #[inline(always)]
    unsafe fn values<'b>(&self, operand: Operand, start: usize, spare: &'b mut [T]) -> &'b [T] {
        match operand {
            // SAFETY: `new` was promised whole blocks, and the caller stays within one.
            Operand::Slot(slot) => unsafe {
                std::slice::from_raw_parts(self.places[slot as usize].at(start), spare.len())
            },
            Operand::Constant(index) => {
                spare.fill(self.constants[index as usize]);
                spare
            }
        }
    }
}

macro_rules! float_lanes {
    ($($type:ty),+) => {$(
        impl Lane for $type {
            const FIXED_LEN: usize = BLOCK;

            fn run(pass: Pass<Self>) {
                dispatch(pass);
            }
        }
    )+};
}

macro_rules! integer_lanes {
    ($($type:ty),+) => {$(
        impl Lane for $type {
            const FIXED_LEN: usize = INTEGER_BLOCK;

            fn run(pass: Pass<Self>) {
                pass.run_in_memory();
            }
        }
    )+};
}

float_lanes!(f32, f64);
integer_lanes!(u8, i8, i32, i64);

type Accumulator<V> = [V; REGISTERS];

/// Memory for the operands and the results of a costly function.
#[repr(align(64))]
struct Spill<T>([[T; BLOCK]; 3]);

impl<T: Float + Lane> VectorKernel<T> for Pass<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        let mut spill = Spill([[T::ZERO; BLOCK]; 3]);
        let encoded = &self.code.encoded[..];
        for start in (0..self.len).step_by(REGISTERS * V::LANES) {
            for place in self.prefetched {
                let ahead = place.at(start).wrapping_byte_add(PREFETCH_BYTES);
                (0..size_of::<Accumulator<V>>())
                    .step_by(64)
                    .for_each(|line| prefetch_nearest(ahead.wrapping_byte_add(line)));
            }
            let mut accumulator = [V::splat(T::ZERO); REGISTERS];
            for encoded in encoded {
                // SAFETY: the block starts before `len`, and its length divides `BLOCK`.
                accumulator = unsafe { self.execute(encoded, accumulator, start, &mut spill) };
            }
        }
    }
}

#[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
impl<T: Float + Lane> Pass<'_, T> {
    /// # Safety
    /// A block starts at `start`.
    #[inline(always)]
    unsafe fn execute<V: Vector<T>>(
        &self,
        encoded: &Encoded,
        accumulator: Accumulator<V>,
        start: usize,
        spill: &mut Spill<T>,
    ) -> Accumulator<V> {
        let number = encoded.operand as usize;
        macro_rules! slot {
            () => {
                load::<T, V>(self.places.get_unchecked(number).at(start))
            };
        }
        macro_rules! constant {
            () => {
                [V::splat(*self.constants.get_unchecked(number)); REGISTERS]
            };
        }
        macro_rules! combine {
            ($function:ident, $left:expr, $right:expr) => {
                zip::<T, V>(
                    $left,
                    $right,
                    #[inline(always)]
                    |a, b| Binary::$function.on_float(Maths::new(false), [a, b]),
                )
            };
        }
        macro_rules! scaled {
            () => {
                combine!(Mul, slot!(), [V::splat(*self.constants.get_unchecked(encoded.factor as usize)); REGISTERS])
            };
        }
        // The guards compare with constants, so the compiler makes one jump table of them.
        macro_rules! run_opcode {
            ([$($unary:ident)+] [$($binary:ident)+]) => {
                match encoded.opcode {
                    LOAD_SLOT => slot!(),
                    LOAD_CONSTANT => constant!(),
                    STORE => {
                        store(accumulator, self.places.get_unchecked(number).at(start));
                        accumulator
                    }
                    LOAD_SCALED => scaled!(),
                    ADD_SCALED => combine!(Add, accumulator, scaled!()),
                    SUBTRACT_SCALED => combine!(Sub, accumulator, scaled!()),
                    SUBTRACT_FROM_SCALED => combine!(Sub, scaled!(), accumulator),
                    SELECT => self.select(encoded.instruction, accumulator, start),
                    $(opcode if opcode == const { unary_opcode(Unary::$unary) } => {
                        zip::<T, V>(accumulator, accumulator, #[inline(always)] |x, _| {
                            Unary::$unary.on_float(Maths::new(false), [x])
                        })
                    })+
                    $(
                        opcode if opcode == const { binary_opcode(Binary::$binary, WITH_SLOT) } => {
                            combine!($binary, accumulator, slot!())
                        }
                        opcode if opcode == const { binary_opcode(Binary::$binary, WITH_CONSTANT) } => {
                            combine!($binary, accumulator, constant!())
                        }
                        opcode if opcode == const { binary_opcode(Binary::$binary, AFTER_SLOT) } => {
                            combine!($binary, slot!(), accumulator)
                        }
                        opcode if opcode == const { binary_opcode(Binary::$binary, AFTER_CONSTANT) } => {
                            combine!($binary, constant!(), accumulator)
                        }
                    )+
                    _ => {
                        store(accumulator, spill.0[0].as_mut_ptr());
                        self.call(encoded.instruction, start, (REGISTERS * V::LANES).min(self.len - start), spill);
                        load(spill.0[2].as_ptr())
                    }
                }
            };
        }
        // SAFETY: the compiler numbers only slots and constants that exist, for which `new` was promised whole blocks.
        // The spill has a whole block too.
        unsafe { run_opcode!([Neg Abs Relu Sqrt] [Add Sub Mul Div Max Min Eq Lt Le Gt Ge]) }
    }

    /// # Safety
    /// A block starts at `start`.
    #[inline(always)]
    unsafe fn select<V: Vector<T>>(
        &self,
        instruction: Instruction,
        conditions: Accumulator<V>,
        start: usize,
    ) -> Accumulator<V> {
        let Instruction::Select(yes, no) = instruction else { return conditions };
        // A constant is read as a vector that does not move on.
        let mut constants = [V::splat(T::ZERO); 2];
        let mut sources = [(std::ptr::null::<T>(), 0); 2];
        for (side, operand) in [yes, no].into_iter().enumerate() {
            sources[side] = match operand {
                Operand::Slot(slot) => (self.places[slot as usize].at(start).cast_const(), V::LANES),
                Operand::Constant(index) => {
                    constants[side] = V::splat(self.constants[index as usize]);
                    ((&raw const constants[side]).cast(), 0)
                }
            };
        }
        let mut results = conditions;
        for register in 0..REGISTERS {
            // SAFETY: a slot has a whole block, and a constant one vector.
            let (yes, no) = unsafe {
                (V::load(sources[0].0.add(register * sources[0].1)), V::load(sources[1].0.add(register * sources[1].1)))
            };
            let (conditions, yes, no) = (lanes_of(conditions[register]), lanes_of(yes), lanes_of(no));
            results[register] = from_lanes(
                #[inline(always)]
                |lane| if conditions[lane] != T::ZERO { yes[lane] } else { no[lane] },
            );
        }
        results
    }

    /// From the first part of the spill to its last.
    ///
    /// # Safety
    /// A block of at least `len` elements starts at `start`.
    #[inline(never)]
    unsafe fn call(&self, instruction: Instruction, start: usize, len: usize, spill: &mut Spill<T>) {
        let [accumulator, spare, results] = spill.0.each_mut().map(|part| &mut part[..len]);
        // SAFETY: the caller names one block, and only the spill is written.
        unsafe {
            match instruction {
                Instruction::Unary(function) => function.on_floats(accumulator, results),
                Instruction::Binary(function, right) => {
                    function.on_floats(accumulator, self.values(right, start, spare), results)
                }
                Instruction::Reversed(function, left) => {
                    function.on_floats(self.values(left, start, spare), accumulator, results)
                }
                _ => unreachable!("{instruction:?} is inline"),
            }
        }
    }
}

/// # Safety
/// A block is readable.
#[inline(always)]
unsafe fn load<T: Float, V: Vector<T>>(from: *const T) -> Accumulator<V> {
    let mut registers = [V::splat(T::ZERO); REGISTERS];
    for (index, register) in registers.iter_mut().enumerate() {
        // SAFETY: this vector is a part of the block.
        *register = unsafe { V::load(from.add(index * V::LANES)) };
    }
    registers
}

/// # Safety
/// A block is writable.
#[inline(always)]
unsafe fn store<T: Float, V: Vector<T>>(registers: Accumulator<V>, to: *mut T) {
    for (index, register) in registers.into_iter().enumerate() {
        // SAFETY: this vector is a part of the block.
        unsafe { register.store(to.add(index * V::LANES)) };
    }
}

#[inline(always)]
fn zip<T: Float, V: Vector<T>>(
    left: Accumulator<V>,
    right: Accumulator<V>,
    function: impl Fn(T, T) -> T,
) -> Accumulator<V> {
    let mut results = left;
    for (index, result) in results.iter_mut().enumerate() {
        *result = zip_lanes(left[index], right[index], &function);
    }
    results
}

impl<T: Lane> Pass<'_, T> {
    /// The accumulator is a slot that was loaded, or else one of two blocks that take turns.
    fn run_in_memory(self) {
        let mut memory = [[T::default(); INTEGER_BLOCK]; 4];
        for start in (0..self.len).step_by(INTEGER_BLOCK) {
            let len = INTEGER_BLOCK.min(self.len - start);
            let [mut current, mut results, spare, other_spare] = memory.each_mut().map(|block| &mut block[..len]);
            let mut loaded = None;
            for &instruction in &self.code.instructions {
                // SAFETY: these `len` elements are in one block. Functions write to `results` alone, and a store holds no
                // slice of its target.
                unsafe {
                    let accumulator = match loaded {
                        Some(operand) => self.values(operand, start, current),
                        None => &*current,
                    };
                    match instruction {
                        Instruction::Load(operand) => {
                            loaded = Some(operand);
                            continue;
                        }
                        Instruction::Store(slot) => {
                            self.places[slot as usize].at(start).copy_from(accumulator.as_ptr(), len);
                            continue;
                        }
                        Instruction::Unary(function) => function.on_integers(accumulator, results),
                        Instruction::Binary(function, right) => {
                            function.on_integers(accumulator, self.values(right, start, spare), results);
                        }
                        Instruction::Reversed(function, left) => {
                            function.on_integers(self.values(left, start, spare), accumulator, results);
                        }
                        Instruction::Select(yes, no) => {
                            let choices =
                                self.values(yes, start, spare).iter().zip(self.values(no, start, other_spare));
                            for ((result, &condition), (&yes, &no)) in results.iter_mut().zip(accumulator).zip(choices)
                            {
                                *result = if condition != T::default() { yes } else { no };
                            }
                        }
                    }
                }
                loaded = None;
                std::mem::swap(&mut current, &mut results);
            }
        }
    }
}
