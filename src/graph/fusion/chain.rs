//! The chain that MXNet's fused nodes and cuDNN's fused call are limited to. A plan on the CPU fuses any order.

/// In their order. Each comes at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// A convolution or a dense layer.
    Product,
    Bias,
    Norm,
    Sum,
    Activation,
}

impl Link {
    /// What a registered operator would be behind a product, given its name and the number of its inputs.
    pub fn of_operator(name: &str, input_count: usize) -> Option<Self> {
        match name {
            "BatchNorm" => Some(Self::Norm),
            "elemwise_add" => Some(Self::Sum),
            _ => (input_count == 1).then_some(Self::Activation),
        }
    }

    /// Moves the end of a chain on to `next`, if that may follow it.
    pub fn advance(&mut self, next: Self) -> bool {
        let may_follow = next > *self;
        *self = next.max(*self);
        may_follow
    }
}
