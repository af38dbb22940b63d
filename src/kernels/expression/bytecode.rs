//! Compiles a program's steps into instructions for an accumulator machine.
//!
//! The accumulator is a block of values in vector registers. A step that reads the one before it finds that there, so a
//! chain of steps touches memory only for its other operands.

use mxide_tensor::Scalar;

use super::opcode::{Encoded, encode};
use super::{Binary, Step, Unary};

/// Where an instruction finds a block of values. Slots are numbered: the inputs, the results, and then working memory.
pub type Slot = u32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    Slot(Slot),
    /// By its place among the program's constants.
    Constant(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instruction {
    Load(Operand),
    Store(Slot),
    Unary(Unary),
    /// Of the accumulator and the operand.
    Binary(Binary, Operand),
    /// Of the operand and the accumulator.
    Reversed(Binary, Operand),
    /// The accumulator is the condition.
    Select(Operand, Operand),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bytecode {
    pub instructions: Vec<Instruction>,
    /// The same, as the machine of floats reads them.
    pub encoded: Vec<Encoded>,
    pub constants: Vec<Scalar>,
    /// The slots of working memory.
    pub temporaries: usize,
    /// For each input, the last instruction that reads it.
    last_reads: Vec<usize>,
    /// For each result, the instruction that writes it.
    stores: Vec<usize>,
}

impl Bytecode {
    pub fn compile(input_count: usize, steps: &[Step], results: &[usize]) -> Self {
        let code = Self { last_reads: vec![0; input_count], stores: vec![0; results.len()], ..Self::default() };
        let mut compiler = Compiler {
            code,
            input_count,
            results,
            homes: vec![None; steps.len()],
            readers_left: vec![0; steps.len()],
            accumulator: None,
            free: Vec::new(),
        };
        for &step in steps {
            step.operands().into_iter().for_each(|operand| compiler.readers_left[operand] += 1);
        }
        let order = evaluation_order(steps, results);
        for (position, &index) in order.iter().enumerate() {
            let next = order[position + 1..].iter().map(|&next| steps[next]).find(|step| !step.operands().is_empty());
            compiler.compile_step(index, steps[index], next);
        }
        let encoded = encode(&compiler.code.instructions, compiler.first_temporary() as Slot);
        Self { encoded, ..compiler.code }
    }

    /// Whether a result may go straight into the memory that an input is in.
    pub fn may_overwrite(&self, input: usize, result: usize) -> bool {
        self.last_reads[input] <= self.stores[result]
    }
}

/// Depth first, with the operand that takes longer first, so that most steps follow one of their operands.
fn evaluation_order(steps: &[Step], results: &[usize]) -> Vec<usize> {
    let mut depths = Vec::with_capacity(steps.len());
    for step in steps {
        depths.push(step.operands().iter().map(|&operand| depths[operand] + 1).max().unwrap_or(0usize));
    }
    let mut order = Vec::with_capacity(steps.len());
    let mut is_placed = vec![false; steps.len()];
    let mut stack = results.to_vec();
    stack.sort_unstable_by_key(|&result| std::cmp::Reverse(result));
    while let Some(&top) = stack.last() {
        let operands = steps[top].operands();
        let unplaced = operands.iter().copied().filter(|&operand| !is_placed[operand]);
        // A selection wants its condition last.
        let is_condition = |operand: usize| matches!(steps[top], Step::Select(condition, ..) if condition == operand);
        if let Some(operand) = unplaced.max_by_key(|&operand| (!is_condition(operand), depths[operand])) {
            stack.push(operand);
            continue;
        }
        stack.pop();
        if !std::mem::replace(&mut is_placed[top], true) {
            order.push(top);
        }
    }
    order
}

struct Compiler<'a> {
    code: Bytecode,
    input_count: usize,
    results: &'a [usize],
    /// Where each step's values are in memory, if they are.
    homes: Vec<Option<Operand>>,
    readers_left: Vec<usize>,
    /// The step whose values the accumulator holds.
    accumulator: Option<usize>,
    free: Vec<Slot>,
}

impl Compiler<'_> {
    /// `next` is the step that is computed after this one.
    fn compile_step(&mut self, index: usize, step: Step, next: Option<Step>) {
        match step {
            Step::Input(input) => self.homes[index] = Some(Operand::Slot(input as Slot)),
            Step::Constant(value) => {
                self.homes[index] = Some(Operand::Constant(self.code.constants.len() as u32));
                self.code.constants.push(value);
            }
            _ => {
                self.compute(step);
                self.accumulator = Some(index);
            }
        }
        self.store_results(index);
        let passes_in_accumulator = self.readers_left[index] == 1 && next.is_some_and(|next| next.starts_from(index));
        if self.homes[index].is_none() && !passes_in_accumulator {
            let slot = self.temporary();
            self.emit(Instruction::Store(slot));
            self.homes[index] = Some(Operand::Slot(slot));
        }
    }

    fn compute(&mut self, step: Step) {
        let instruction = match step {
            Step::Unary(function, x) => {
                self.load(x);
                Instruction::Unary(function)
            }
            Step::Binary(function, a, b) if self.prefers(b, a) => {
                self.load(b);
                Instruction::Reversed(function, self.operand(a))
            }
            Step::Binary(function, a, b) => {
                self.load(a);
                Instruction::Binary(function, self.operand(b))
            }
            Step::Select(condition, yes, no) => {
                self.load(condition);
                Instruction::Select(self.operand(yes), self.operand(no))
            }
            Step::Input(_) | Step::Constant(_) => return,
        };
        self.emit(instruction);
        step.operands().into_iter().for_each(|operand| self.release(operand));
    }

    /// Whether one step is better in the accumulator than another.
    fn prefers(&self, step: usize, other: usize) -> bool {
        let is_other_constant = matches!(self.homes[other], Some(Operand::Constant(_)));
        self.accumulator != Some(other) && (self.accumulator == Some(step) || is_other_constant)
    }

    fn store_results(&mut self, step: usize) {
        for result in (0..self.results.len()).filter(|&result| self.results[result] == step) {
            // An input or a constant pushes the accumulator out, perhaps before its only reader has come.
            if let Some(held) = self.accumulator.filter(|&held| held != step && self.homes[held].is_none()) {
                let slot = self.temporary();
                self.emit(Instruction::Store(slot));
                self.homes[held] = Some(Operand::Slot(slot));
            }
            self.load(step);
            let slot = (self.input_count + result) as Slot;
            self.code.stores[result] = self.code.instructions.len();
            self.emit(Instruction::Store(slot));
            self.homes[step].get_or_insert(Operand::Slot(slot));
        }
    }

    fn load(&mut self, step: usize) {
        if self.accumulator != Some(step) {
            let operand = self.operand(step);
            self.emit(Instruction::Load(operand));
            self.accumulator = Some(step);
        }
    }

    /// For the instruction that is emitted next.
    fn operand(&mut self, step: usize) -> Operand {
        let home = self.homes[step].expect("a step that leaves the accumulator has been stored");
        if let Operand::Slot(slot) = home
            && let Some(last_read) = self.code.last_reads.get_mut(slot as usize)
        {
            *last_read = self.code.instructions.len();
        }
        home
    }

    fn emit(&mut self, instruction: Instruction) {
        self.code.instructions.push(instruction);
    }

    fn first_temporary(&self) -> usize {
        self.input_count + self.results.len()
    }

    fn temporary(&mut self) -> Slot {
        self.free.pop().unwrap_or_else(|| {
            self.code.temporaries += 1;
            (self.first_temporary() + self.code.temporaries - 1) as Slot
        })
    }

    fn release(&mut self, step: usize) {
        self.readers_left[step] -= 1;
        if let (0, Some(Operand::Slot(slot))) = (self.readers_left[step], self.homes[step])
            && (slot as usize) >= self.first_temporary()
        {
            self.free.push(slot);
        }
    }
}

impl Step {
    /// Whether it can take an operand from the accumulator.
    fn starts_from(self, operand: usize) -> bool {
        match self {
            Self::Select(condition, ..) => condition == operand,
            _ => self.operands().contains(&operand),
        }
    }
}
