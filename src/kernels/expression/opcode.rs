//! Instructions as numbers for a jump table, with common runs of them fused into superinstructions.
//!
//! Those are the sums of scaled arrays that optimizers are made of. Products and sums are still rounded one by one.

use super::bytecode::{Instruction, Operand, Slot};
use super::{Binary, Unary};

/// The kinds of operand of a binary instruction, for its opcode.
pub const WITH_SLOT: u8 = 0;
pub const WITH_CONSTANT: u8 = 1;
pub const AFTER_SLOT: u8 = 2;
pub const AFTER_CONSTANT: u8 = 3;

pub const LOAD_SLOT: u8 = 0;
pub const LOAD_CONSTANT: u8 = 1;
pub const STORE: u8 = 2;
pub const SELECT: u8 = 3;
/// These four take a slot times a constant.
pub const LOAD_SCALED: u8 = 4;
pub const ADD_SCALED: u8 = 5;
pub const SUBTRACT_SCALED: u8 = 6;
pub const SUBTRACT_FROM_SCALED: u8 = 7;

pub const fn unary_opcode(function: Unary) -> u8 {
    8 + function as u8
}

pub const fn binary_opcode(function: Binary, kind: u8) -> u8 {
    64 + 4 * function as u8 + kind
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoded {
    pub opcode: u8,
    /// The number of its first operand.
    pub operand: u32,
    /// The number of the constant that scales that, in a superinstruction.
    pub factor: u32,
    /// The last that it stands for.
    pub instruction: Instruction,
}

impl From<Instruction> for Encoded {
    fn from(instruction: Instruction) -> Self {
        let (opcode, operand) = match instruction {
            Instruction::Load(Operand::Slot(slot)) => (LOAD_SLOT, slot),
            Instruction::Load(Operand::Constant(index)) => (LOAD_CONSTANT, index),
            Instruction::Store(slot) => (STORE, slot),
            Instruction::Select(..) => (SELECT, 0),
            Instruction::Unary(function) => (unary_opcode(function), 0),
            Instruction::Binary(function, Operand::Slot(slot)) => (binary_opcode(function, WITH_SLOT), slot),
            Instruction::Binary(function, Operand::Constant(index)) => (binary_opcode(function, WITH_CONSTANT), index),
            Instruction::Reversed(function, Operand::Slot(slot)) => (binary_opcode(function, AFTER_SLOT), slot),
            Instruction::Reversed(function, Operand::Constant(index)) => {
                (binary_opcode(function, AFTER_CONSTANT), index)
            }
        };
        Self { opcode, operand, factor: 0, instruction }
    }
}

/// The slots from `first_temporary` on are working memory, which need not be written if nothing reads it.
pub fn encode(mut instructions: &[Instruction], first_temporary: Slot) -> Vec<Encoded> {
    let mut encoded = Vec::with_capacity(instructions.len());
    while let [first, rest @ ..] = instructions {
        if let Instruction::Store(held) = *first
            && let Some((scaled, [sum, rest @ ..])) = load_scaled(rest)
            && let Some(opcode) = sum_opcode(*sum, held)
        {
            if held < first_temporary || held == scaled.operand || is_read_again(held, rest) {
                encoded.push((*first).into());
            }
            encoded.push(Encoded { opcode, instruction: *sum, ..scaled });
            instructions = rest;
        } else {
            let (next, rest) = load_scaled(instructions).unwrap_or(((*first).into(), rest));
            encoded.push(next);
            instructions = rest;
        }
    }
    encoded
}

/// Fuses the first two instructions, if they scale a slot, and returns the rest too.
fn load_scaled(instructions: &[Instruction]) -> Option<(Encoded, &[Instruction])> {
    let [Instruction::Load(Operand::Slot(slot)), product, rest @ ..] = instructions else { return None };
    let (Instruction::Binary(Binary::Mul, Operand::Constant(factor))
    | Instruction::Reversed(Binary::Mul, Operand::Constant(factor))) = *product
    else {
        return None;
    };
    Some((Encoded { opcode: LOAD_SCALED, operand: *slot, factor, instruction: *product }, rest))
}

/// For a sum of a scaled slot and the slot `held`, once that stays in the accumulator instead.
fn sum_opcode(sum: Instruction, held: Slot) -> Option<u8> {
    let opcode = match sum {
        Instruction::Binary(Binary::Add, _) | Instruction::Reversed(Binary::Add, _) => ADD_SCALED,
        Instruction::Binary(Binary::Sub, _) => SUBTRACT_FROM_SCALED,
        Instruction::Reversed(Binary::Sub, _) => SUBTRACT_SCALED,
        _ => return None,
    };
    reads(sum, held).then_some(opcode)
}

fn reads(instruction: Instruction, slot: Slot) -> bool {
    match instruction {
        Instruction::Load(operand) | Instruction::Binary(_, operand) | Instruction::Reversed(_, operand) => {
            operand == Operand::Slot(slot)
        }
        Instruction::Select(yes, no) => [yes, no].contains(&Operand::Slot(slot)),
        Instruction::Store(_) | Instruction::Unary(_) => false,
    }
}

fn is_read_again(slot: Slot, later: &[Instruction]) -> bool {
    later.iter().take_while(|&&next| next != Instruction::Store(slot)).any(|&next| reads(next, slot))
}
