//! Prints programs as CUDA C++.

use super::{Program, Step};

impl Program {
    /// A device function `name(const T* in, T* out)` that computes one element of each result, for a floating-point
    /// `T`.
    pub fn cuda_source(&self, name: &str) -> String {
        let mut source = format!("template <typename T>\n__device__ void {name}(const T* in, T* out) {{\n");
        for (index, step) in self.steps.iter().enumerate() {
            let value = match *step {
                Step::Input(input) => format!("in[{input}]"),
                Step::Constant(value) => literal(value.get()),
                Step::Unary(function, x) => function.cuda_template().replace("$0", &format!("v{x}")),
                Step::Binary(function, a, b) => {
                    function.cuda_template().replace("$0", &format!("v{a}")).replace("$1", &format!("v{b}"))
                }
                Step::Select(condition, yes, no) => format!("v{condition} != 0 ? v{yes} : v{no}"),
            };
            source += &format!("  const T v{index} = {value};\n");
        }
        for (output, step) in self.results.iter().enumerate() {
            source += &format!("  out[{output}] = v{step};\n");
        }
        source + "}\n"
    }
}

fn literal(value: f64) -> String {
    // NVRTC has no header that names infinity or NaN.
    if value.is_finite() { format!("{value:e}") } else { format!("{}.0 / 0.0", value.signum() as i32) }
}
