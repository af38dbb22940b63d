//! Prints programs as CUDA C++.

use super::{Program, Step};

impl Program {
    /// Statements that leave each step in `v0`, `v1` and so on, as a `T`. `outside` writes inputs and constants.
    pub fn cuda_statements(&self, mut outside: impl FnMut(Step) -> String) -> String {
        let statement = |(index, &step): (usize, &Step)| {
            let value = match step {
                Step::Input(_) | Step::Constant(_) => outside(step),
                Step::Unary(function, x) => function.cuda_template().replace("$0", &format!("v{x}")),
                Step::Binary(function, a, b) => {
                    function.cuda_template().replace("$0", &format!("v{a}")).replace("$1", &format!("v{b}"))
                }
                Step::Select(condition, yes, no) => format!("v{condition} != 0 ? v{yes} : v{no}"),
            };
            format!("const T v{index} = {value};\n")
        };
        self.steps.iter().enumerate().map(statement).collect()
    }
}
