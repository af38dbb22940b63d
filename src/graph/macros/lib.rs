//! What `macro_rules!` cannot do for `params!`.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

/// Gives an item back as if its user had written it, without the invisible groups around a macro's fragments.
///
/// rustc reports no dead field that starts or ends in another crate's macro, which would hide a parameter that an
/// operator accepts and never reads.
#[proc_macro]
pub fn as_written(item: TokenStream) -> TokenStream {
    flatten(item)
}

fn flatten(item: TokenStream) -> TokenStream {
    let unwrap = |token| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => flatten(group.stream()),
        TokenTree::Group(group) => TokenTree::from(Group::new(group.delimiter(), flatten(group.stream()))).into(),
        other => TokenStream::from(other),
    };
    item.into_iter().flat_map(unwrap).collect()
}
