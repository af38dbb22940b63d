//! A library's partitioners: it chooses the nodes, may review each group, and runs it with its own operator.

use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use mxide_graph::{Attrs, InputKind, Topology};
use mxide_rewrite::backend::{Request, Step, Steps, set_annotations};
use mxide_rewrite::partition::{Body, Label, Labels, Selector, partition};
use mxide_rewrite::{Draft, Node};
use mxide_tensor::{Result, ensure};

use super::abi::{Address, Offer};
use super::columns::{LentArrays, call_with_parameters, with_pairs};
use super::library::{Library, name};
use crate::boundary::c_string;

const UNSUPPORTED: c_int = -2;
const ANY_GROUP: c_int = -1;

struct Strategy {
    library: &'static Library,
    label_nodes: Address,
    create_selector: Address,
    review: Address,
    operator: &'static str,
}

pub fn read_all(library: &'static Library) -> Result<Vec<(&'static str, Steps)>> {
    let strategy = |partitioner, index| -> Result<Arc<dyn Step>> {
        let (mut own_name, mut operator, [mut label_nodes, mut create_selector, mut review]) = (null(), null(), [0; 3]);
        // SAFETY: the library's contract.
        let (own_name, operator) = unsafe {
            (library.exports.strategy)(
                partitioner,
                index,
                &mut own_name,
                &mut label_nodes,
                &mut create_selector,
                &mut review,
                &mut operator,
            );
            (name(own_name)?, name(operator)?)
        };
        ensure!(
            label_nodes != 0 || create_selector != 0,
            "its strategy {own_name} has neither supportedOps nor a selector"
        );
        Ok(Arc::new(Strategy { library, label_nodes, create_selector, review, operator }))
    };
    let partitioner = |index| {
        let mut own_name = null();
        // SAFETY: the library's contract.
        let (count, name) = unsafe { ((library.exports.strategy_count)(index, &mut own_name), name(own_name)?) };
        ensure!(count > 0, "its partitioner {name} has no strategy");
        Ok((name, (0..count).map(|at| strategy(index, at)).collect::<Result<_>>()?))
    };
    // SAFETY: the library's contract.
    (0..unsafe { (library.exports.partitioner_count)() }).map(partitioner).collect()
}

impl Strategy {
    fn selector(&self, draft: &Draft, request: &Request) -> Result<Box<dyn Selector>> {
        let json = c_string(&draft.to_symbol()?.to_json(request.numpy)?);
        with_pairs(&request.options, |keys, values, pairs| -> Result<Box<dyn Selector>> {
            if self.label_nodes == 0 {
                let mut selector = 0;
                // SAFETY: the library's contract.
                self.library.call("createSelector", |exports| unsafe {
                    (exports.create_selector)(self.create_selector, json.as_ptr(), &mut selector, keys, values, pairs)
                })?;
                ensure!(selector != 0, "the library's createSelector made no selector");
                return Ok(Box::new(ForeignSelector(self.library, selector)));
            }
            let mut labels = vec![UNSUPPORTED; draft.nodes.len()];
            // SAFETY: the library's contract.
            self.library.call("supportedOps", |exports| unsafe {
                let count = labels.len() as c_int;
                (exports.label_nodes)(self.label_nodes, json.as_ptr(), count, labels.as_mut_ptr(), keys, values, pairs)
            })?;
            let label =
                |&id: &c_int| (id != UNSUPPORTED).then_some(if id == ANY_GROUP { Label::Any } else { Label::Only(id) });
            Ok(Box::new(Labels(labels.iter().map(label).collect())))
        })
    }

    /// The attributes that the library wants for a group's node, unless it rejects the group.
    fn review(
        &self,
        body: &Draft,
        number: usize,
        request: &Request,
        arrays: &[LentArrays; 2],
    ) -> Result<Option<Attrs>> {
        if self.review == 0 {
            return Ok(Some(Attrs::new()));
        }
        let json = c_string(&body.to_symbol()?.to_json(request.numpy)?);
        let (mut is_accepted, mut new_keys, mut new_values, mut count) = (1, null_mut(), null_mut(), 0);
        with_pairs(&request.options, |keys, values, pairs| {
            // SAFETY: the library's contract.
            self.library.call("reviewSubgraph", |exports| unsafe {
                call_with_parameters!(
                    (exports.review),
                    [
                        self.review, json.as_ptr(), number as c_int, &mut is_accepted, keys, values, pairs,
                        &mut new_keys, &mut new_values, &mut count
                    ],
                    arrays[0], arrays[1]; []
                )
            })
        })?;
        // SAFETY: the library's contract.
        let take = |texts| unsafe {
            self.library
                .take(texts, count)?
                .into_iter()
                .map(|text| self.library.take_text(text))
                .collect::<Result<Vec<_>>>()
        };
        let attrs = take(new_keys)?.into_iter().zip(take(new_values)?).collect();
        Ok((is_accepted != 0).then_some(attrs))
    }
}

/// Tells the library, in attributes, what each of a body's variables stands for.
fn describe_variables(body: &mut Body, whole: &Draft, annotations: Option<&[Vec<[String; 2]>]>) -> Result<()> {
    let truth = |holds: bool| if holds { "True" } else { "False" };
    for (variable, source) in Topology::new(&body.draft.to_symbol()?)?.variables.iter().zip(&body.sources) {
        let (node, outer) = (&mut body.draft.nodes[variable.node], &whole.nodes[source.node]);
        node.set_attrs(&[
            ("isArg", &truth(outer.op.is_none())),
            ("isAux", &truth(variable.kind == InputKind::Auxiliary)),
        ])?;
        if outer.op.is_none() {
            node.set_attrs(&[("argName", &outer.name)])?;
        }
        if let Some(annotations) = annotations {
            set_annotations(node, &annotations[source.node][source.index..=source.index])?;
        }
    }
    Ok(())
}

impl Step for Strategy {
    fn apply(&self, draft: &mut Draft, request: &mut Request) -> Result<()> {
        let annotations = request.annotate(draft)?;
        let arrays = [LentArrays::new(&request.given.arguments)?, LentArrays::new(&request.given.auxiliary)?];
        let mut selector = self.selector(draft, request)?;
        partition(draft, &mut *selector, request.merges_uses(), |whole, number, mut body| {
            describe_variables(&mut body, whole, annotations.as_deref())?;
            let Some(attrs) = self.review(&body.draft, number, request, &arrays)? else { return Ok(None) };
            let mut node =
                Node::new(self.operator, format!("_op{number}"), attrs, vec![body.draft.to_symbol()?], body.sources)?;
            if let Some(annotations) = &annotations {
                let outputs: Vec<_> =
                    body.exits.iter().map(|exit| annotations[exit.node][exit.index].clone()).collect();
                set_annotations(&mut node, &outputs)?;
            }
            Ok(Some(node))
        })?;
        arrays.into_iter().try_for_each(LentArrays::take_back)
    }
}

/// The interface has no way to free one.
struct ForeignSelector(&'static Library, Address);

impl ForeignSelector {
    fn offer(&self, offer: Offer, member: usize, other: usize) -> bool {
        let mut is_taken = 0;
        // SAFETY: the library's contract.
        unsafe { offer(self.1, member as c_int, other as c_int, &mut is_taken) };
        is_taken != 0
    }
}

impl Selector for ForeignSelector {
    fn starts_group(&mut self, node: usize) -> bool {
        let mut is_taken = 0;
        // SAFETY: the library's contract.
        unsafe { (self.0.exports.select)(self.1, node as c_int, &mut is_taken) };
        is_taken != 0
    }

    fn takes_input(&mut self, member: usize, producer: usize) -> bool {
        self.offer(self.0.exports.select_input, member, producer)
    }

    fn takes_reader(&mut self, member: usize, reader: usize) -> bool {
        self.offer(self.0.exports.select_output, member, reader)
    }

    fn filter(&mut self, members: Vec<usize>) -> Result<Vec<usize>> {
        let (offered, mut kept, mut count): (Vec<_>, _, _) =
            (members.iter().map(|&node| node as c_int).collect(), null_mut(), 0);
        // SAFETY: the library's contract.
        let kept = unsafe {
            (self.0.exports.filter)(self.1, offered.as_ptr(), offered.len() as c_int, &mut kept, &mut count);
            self.0.take(kept, count)?
        };
        let is_part = kept.iter().all(|node| offered.binary_search(node).is_ok());
        ensure!(is_part, "the library's Filter keeps the nodes {kept:?}, but was offered {offered:?}");
        Ok(kept.into_iter().map(|node| node as usize).collect())
    }
}
