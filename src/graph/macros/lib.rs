//! What `macro_rules!` cannot do for `params!`.

use proc_macro::{Delimiter, Group, Ident, TokenStream, TokenTree};

/// Gives an item back as if its user had written it, without the invisible groups around a macro's fragments.
///
/// rustc reports no dead field that starts or ends in another crate's macro, which would hide a parameter that an
/// operator accepts and never reads. Nor does it report one that another crate could read, so only those marked `pub` can be.
#[proc_macro]
pub fn as_written(item: TokenStream) -> TokenStream {
    let narrow = |token| match token {
        TokenTree::Group(fields) if fields.delimiter() == Delimiter::Brace => {
            Group::new(Delimiter::Brace, within_crate(fields.stream())).into()
        }
        other => other,
    };
    flatten(item).into_iter().map(narrow).collect()
}

/// A field has its struct's visibility and then its own. `pub` alone becomes `pub(crate)`, and `pub pub` becomes `pub`.
fn within_crate(fields: TokenStream) -> TokenStream {
    let is_public = |token: &TokenTree| matches!(token, TokenTree::Ident(word) if word.to_string() == "pub");
    let mut narrowed = TokenStream::new();
    let mut tokens = fields.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let has_scope = matches!(tokens.peek(), Some(TokenTree::Group(_)));
        let is_plain = is_public(&token) && !has_scope && tokens.next_if(is_public).is_none();
        let scope = Group::new(Delimiter::Parenthesis, TokenTree::from(Ident::new("crate", token.span())).into());
        narrowed.extend([token].into_iter().chain(is_plain.then(|| scope.into())));
    }
    narrowed
}

fn flatten(item: TokenStream) -> TokenStream {
    let unwrap = |token| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => flatten(group.stream()),
        TokenTree::Group(group) => TokenTree::from(Group::new(group.delimiter(), flatten(group.stream()))).into(),
        other => TokenStream::from(other),
    };
    item.into_iter().flat_map(unwrap).collect()
}
