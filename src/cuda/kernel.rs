//! Puts a kernel's source and its arguments together.
//!
//! Sizes, addresses and numbers are arguments, so that neither a new shape nor a new learning rate compiles anything.

use std::fmt::Display;

use mxide_tensor::{DType, Result};

use crate::{Launch, Session, View, unsupported};

pub const THREADS: usize = 256;
/// The neighbouring elements that one vector instruction loads or stores.
pub const PACK: usize = 4;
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

/// Whoever writes its source answers for its bounds, which is why this type is private to the crate.
pub struct Kernel<'a> {
    session: &'a Session,
    /// What comes before the function, beyond the prelude.
    helpers: &'static str,
    text: String,
    words: Vec<u64>,
    /// Their blocks must not be handed out again before the launch.
    views: Vec<View>,
}

impl<'a> Kernel<'a> {
    /// Its source computes in `T`. It counts in `I`, or with a sign in `S`, which have 32 bits unless it `is_large`.
    pub fn new(session: &'a Session, computed_in: DType, is_large: bool) -> Self {
        let [unsigned, signed] = if is_large { ["u64", "i64"] } else { ["unsigned", "int"] };
        let text = format!("using T = {};\nusing I = {unsigned};\nusing S = {signed};\n", c_type(computed_in));
        Self { session, helpers: "", text, words: Vec::new(), views: Vec::new() }
    }

    /// The text alone is the kernel's key, so it must name something that only these helpers define.
    pub fn helpers(&mut self, source: &'static str) -> &mut Self {
        self.helpers = source;
        self
    }

    /// The expression for a new argument.
    pub fn word(&mut self, value: u64) -> String {
        self.words.push(value);
        format!("arguments.words[{}]", self.words.len() - 1)
    }

    /// The expression for a new argument of type `double`.
    pub fn real(&mut self, value: f64) -> String {
        format!("__longlong_as_double({})", self.word(value.to_bits()))
    }

    /// The expression for a pointer to the view's first element.
    pub fn pointer(&mut self, view: &View) -> String {
        self.views.push(view.clone());
        format!("(({} *){})", c_type(view.dtype), self.word(self.session.address(view)))
    }

    pub fn line(&mut self, line: impl Display) -> &mut Self {
        self.text += &format!("{line}\n");
        self
    }

    pub fn size(&mut self, name: impl Display, value: usize) -> &mut Self {
        let word = self.word(value as u64);
        self.line(format_args!("const I {name} = {word};"))
    }

    pub fn number(&mut self, name: impl Display, value: f64) -> &mut Self {
        let real = self.real(value);
        self.line(format_args!("const T {name} = {real};"))
    }

    /// Unlike a size, each value makes a kernel of its own.
    pub fn constant(&mut self, name: impl Display, value: impl Display) -> &mut Self {
        self.line(format_args!("constexpr auto {name} = {value};"))
    }

    /// Dense memory, of which the source may touch `len` elements.
    pub fn array(&mut self, name: impl Display, view: &View, len: usize) -> &mut Self {
        assert!(view.is_dense() && len <= view.shape.size(), "{name} has shape {}, not {len} elements", view.shape);
        let pointer = self.pointer(view);
        self.line(format_args!("auto *const {name} = {pointer};"))
    }

    /// Runs `body` for each `i` below `count`.
    pub fn for_each(&mut self, count: usize, body: &str) -> Result<()> {
        self.size("count", count)
            .line("for (I i = blockIdx.x * I(blockDim.x) + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {");
        self.line(body).line("}").run([count.div_ceil(THREADS), 1])
    }

    /// There may be fewer blocks along the first axis than were asked for, so the source must loop.
    pub fn run(&mut self, blocks: [usize; 2]) -> Result<()> {
        let count = self.words.len();
        if count > MOST_WORDS {
            return unsupported();
        } else if blocks.contains(&0) {
            return Ok(());
        }
        let whole = |body: &str| {
            let head = format!("extern \"C\" __global__ void __launch_bounds__({THREADS}) kernel");
            format!("{PRELUDE}{}\n{head}(Arguments<{count}> arguments) {{\n{body}}}\n", self.helpers)
        };
        let function = self.session.function(std::mem::take(&mut self.text), whole)?;
        let grid = [blocks[0].min(1 << 20) as u32, blocks[1] as u32, 1];
        let launch = Launch { grid, block: [THREADS as u32, 1, 1], shared_bytes: 0 };
        // SAFETY: its one argument has that many words. Its pointers are those of views that `self` holds. An expression
        // walks their windows, and any other source stays within the lengths that `array` checked.
        unsafe { self.session.launch(function, launch, &mut [self.words.as_mut_ptr().cast()]) }
    }
}

/// Whether 32 bits could overflow in counting the elements of these.
pub fn are_large<'a>(views: impl IntoIterator<Item = &'a View>) -> bool {
    let reach = |view: &View| {
        let spans = view.window().axes.iter().map(|axis| axis.len.saturating_mul(axis.stride.unsigned_abs()));
        spans.fold(view.window().offset, usize::saturating_add)
    };
    views.into_iter().any(|view| view.shape.size().max(reach(view)) >> 31 > 0)
}

/// Whether the view starts at a multiple of a pack.
pub fn is_aligned(view: &View) -> bool {
    view.address().is_multiple_of((PACK * view.dtype.size()) as u64)
}
