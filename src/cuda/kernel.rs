//! Puts a kernel's source and its arguments together.
//!
//! Sizes, addresses and numbers are arguments, so that neither a new shape nor a new learning rate compiles anything.

use std::fmt::Display;

use mxide_tensor::{DType, Result};

use crate::{Launch, Session, View, unsupported};

pub const THREADS: usize = 256;
/// All arguments together may take 4 KiB.
const MOST_WORDS: usize = 500;
const PRELUDE: &str = include_str!("source/prelude.cu");

pub fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::U8 => "unsigned char",
        DType::I8 => "signed char",
        DType::I32 => "int",
        DType::I64 => "i64",
        DType::Bool => "boolean",
    }
}

pub struct Kernel {
    text: String,
    words: Vec<u64>,
}

impl Kernel {
    /// Its source computes in `T`, and counts in `I`, which has 32 bits unless something is `large`.
    pub fn new(computed_in: DType, is_large: bool) -> Self {
        let text =
            format!("using T = {};\nusing I = {};\n", c_type(computed_in), if is_large { "u64" } else { "unsigned" });
        Self { text, words: Vec::new() }
    }

    /// The expression for a new argument.
    pub fn word(&mut self, value: u64) -> String {
        self.words.push(value);
        format!("arguments.words[{}]", self.words.len() - 1)
    }

    pub fn line(&mut self, line: impl Display) -> &mut Self {
        self.text += &format!("{line}\n");
        self
    }

    pub fn size(&mut self, name: impl Display, value: usize) -> &mut Self {
        let word = self.word(value as u64);
        self.line(format_args!("const I {name} = {word};"))
    }

    /// A pointer to the view's first element.
    pub fn array(&mut self, name: impl Display, view: &View) -> &mut Self {
        let word = self.word(view.address());
        self.line(format_args!("auto *const {name} = ({} *){word};", c_type(view.dtype)))
    }

    /// Runs `body` for each `i` below `count`.
    pub fn for_each(&mut self, session: &Session, count: usize, body: &str) -> Result<()> {
        self.size("count", count)
            .line("for (I i = blockIdx.x * I(blockDim.x) + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {");
        self.line(body).line("}").run(session, [count.div_ceil(THREADS), 1])
    }

    pub fn run(&mut self, session: &Session, blocks: [usize; 2]) -> Result<()> {
        let count = self.words.len();
        if count > MOST_WORDS {
            return unsupported();
        } else if blocks.contains(&0) {
            return Ok(());
        }
        let whole = |body: &str| {
            format!("{PRELUDE}\nextern \"C\" __global__ void kernel(Arguments<{count}> arguments) {{\n{body}}}\n")
        };
        let function = session.function(std::mem::take(&mut self.text), whole)?;
        let grid = [blocks[0].min(1 << 20) as u32, blocks[1] as u32, 1];
        // SAFETY: its one argument has that many words, and the sources keep within their views.
        unsafe {
            session.launch(
                function,
                Launch { grid, block: [THREADS as u32, 1, 1], shared_bytes: 0 },
                &mut [self.words.as_mut_ptr().cast()],
            )
        }
    }
}

/// Whether 32 bits could overflow in counting the elements of these.
pub fn are_large<'a>(views: impl IntoIterator<Item = &'a View>) -> bool {
    let reach = |view: &View| view.window.axes.iter().map(|axis| axis.len * axis.stride.unsigned_abs()).sum::<usize>();
    views.into_iter().any(|view| view.shape.size().max(reach(view).saturating_add(view.window.offset)) >> 31 > 0)
}
