//! Replaces connected groups of nodes by single nodes that hold them as subgraphs.

use mxide_tensor::Result;
use rustc_hash::FxHashMap;

use crate::{Draft, Node, Port};

/// Says which operators belong together. Nodes are given by their positions in the draft.
pub trait Selector {
    fn starts_group(&mut self, node: usize) -> bool;
    fn takes_input(&mut self, member: usize, producer: usize) -> bool;
    fn takes_reader(&mut self, member: usize, reader: usize) -> bool;

    /// The members that a finished group keeps.
    fn filter(&mut self, members: Vec<usize>) -> Result<Vec<usize>> {
        Ok(members)
    }
}

/// For each node, whether it may join a group, and if it is choosy, the label that its neighbour must have.
pub struct Labels(pub Vec<Option<Label>>);

#[derive(Clone, Copy, PartialEq)]
pub enum Label {
    Any,
    Only(i32),
}

impl Selector for Labels {
    fn starts_group(&mut self, node: usize) -> bool {
        self.0[node].is_some()
    }

    fn takes_input(&mut self, member: usize, other: usize) -> bool {
        self.0[other].is_some_and(|label| label == Label::Any || Some(label) == self.0[member])
    }

    fn takes_reader(&mut self, member: usize, other: usize) -> bool {
        self.takes_input(member, other)
    }
}

/// A group, cut loose from its draft.
pub struct Body {
    pub draft: Draft,
    /// What each of its variables stands for.
    pub sources: Vec<Port>,
    /// What each of its outputs stands for.
    pub exits: Vec<Port>,
}

impl Body {
    /// `members` ascend. An outside value becomes a variable for each use, unless the uses are `merged`.
    pub fn cut(whole: &Draft, members: &[usize], outputs: &[Port], merged: bool) -> Self {
        let inside = |port: Port| members.binary_search(&port.node).ok().map(|node| Port { node, ..port });
        let mut draft =
            Draft { nodes: members.iter().map(|&node| whole.nodes[node].clone()).collect(), ..Draft::default() };
        let (mut variables, mut sources) = (FxHashMap::<Port, Vec<Port>>::default(), Vec::new());
        for (member, &node) in members.iter().enumerate() {
            let inputs = whole.nodes[node].inputs.iter().map(|&input| {
                inside(input).unwrap_or_else(|| {
                    let copies = variables.entry(input).or_default();
                    if copies.is_empty() || !merged {
                        copies.push(draft.add(Node::variable(format!("{}{}", whole.output_name(input), copies.len()))));
                        sources.push(input);
                    }
                    copies[copies.len() - 1]
                })
            });
            draft.nodes[member].inputs = inputs.collect();
        }
        draft.outputs = outputs.iter().copied().filter_map(inside).collect();
        let sources =
            draft.sort().into_iter().filter_map(|old| Some(sources[old.checked_sub(members.len())?])).collect();
        Self { draft, sources, exits: outputs.to_vec() }
    }
}

/// For each node, the seed of the selection that it is in.
fn select(draft: &Draft, selector: &mut dyn Selector) -> Result<Vec<Option<usize>>> {
    let (readers, mut seeds) = (draft.readers(), vec![None; draft.nodes.len()]);
    let is_free = |node: usize, seeds: &[Option<usize>]| seeds[node].is_none() && draft.nodes[node].op.is_some();
    for seed in 0..seeds.len() {
        if !is_free(seed, &seeds) || !selector.starts_group(seed) {
            continue;
        }
        seeds[seed] = Some(seed);
        let (mut members, mut next) = (vec![seed], 0);
        while let Some(&member) = members.get(next) {
            let producers = draft.nodes[member].inputs.iter().map(|input| (input.node, true));
            for (other, is_producer) in producers.chain(readers[member].iter().flatten().map(|&node| (node, false))) {
                if is_free(other, &seeds)
                    && if is_producer {
                        selector.takes_input(member, other)
                    } else {
                        selector.takes_reader(member, other)
                    }
                {
                    seeds[other] = Some(seed);
                    members.push(other);
                }
            }
            next += 1;
        }
        members.sort_unstable();
        let mut kept = selector.filter(members.clone())?;
        kept.sort_unstable();
        members.iter().filter(|member| kept.binary_search(member).is_err()).for_each(|&member| seeds[member] = None);
    }
    Ok(seeds)
}

/// Splits selections into connected groups that no path leaves and enters again.
///
/// A node's stage counts how often a path to it has left a selection. A group has one stage and every way out of it
/// leads to a later one, so the groups form no cycle.
fn groups(draft: &Draft, seeds: &[Option<usize>]) -> Vec<Vec<usize>> {
    let (mut stages, mut parents): (_, Vec<_>) = (vec![0; seeds.len()], (0..seeds.len()).collect());
    let root = |parents: &mut [usize], mut node: usize| {
        while parents[node] != node {
            (parents[node], node) = (parents[parents[node]], parents[node]);
        }
        node
    };
    for (index, node) in draft.nodes.iter().enumerate() {
        let producers = node.inputs.iter().map(|input| input.node);
        let leaves = |producer: usize| seeds[producer].is_some() && seeds[producer] != seeds[index];
        stages[index] = producers.clone().map(|at| stages[at] + usize::from(leaves(at))).max().unwrap_or(0);
        for producer in producers.filter(|&at| seeds[at].is_some() && stages[at] == stages[index]) {
            let (a, b) = (root(&mut parents, producer), root(&mut parents, index));
            parents[a.max(b)] = a.min(b);
        }
    }
    let mut groups = vec![Vec::new(); seeds.len()];
    (0..seeds.len()).filter(|&node| seeds[node].is_some()).for_each(|node| groups[root(&mut parents, node)].push(node));
    groups.retain(|group| !group.is_empty());
    groups
}

/// `wrap` gets the whole draft, a group's number and its body, and makes the group's node or declines. Unless uses are
/// `merged`, a body has an output for each use from outside.
pub fn partition(
    draft: &mut Draft,
    selector: &mut dyn Selector,
    merged: bool,
    mut wrap: impl FnMut(&Draft, usize, Body) -> Result<Option<Node>>,
) -> Result<()> {
    let groups = groups(draft, &select(draft, selector)?);
    let mut group_of = vec![None; draft.nodes.len()];
    for (group, members) in groups.iter().enumerate() {
        members.iter().for_each(|&member| group_of[member] = Some(group));
    }
    let mut exits = vec![Vec::new(); groups.len()];
    let reads =
        draft.nodes.iter().zip(&group_of).flat_map(|(node, &group)| node.inputs.iter().map(move |port| (port, group)));
    for (&port, reader) in reads.chain(draft.outputs.iter().map(|port| (port, None))) {
        if let Some(group) = group_of[port.node].filter(|&group| Some(group) != reader) {
            exits[group].push(port);
        }
    }
    let mut replacements = FxHashMap::default();
    for (number, (members, mut exits)) in groups.iter().zip(exits).enumerate() {
        exits.sort_unstable();
        if merged {
            exits.dedup();
        }
        if let Some(node) = wrap(draft, number, Body::cut(draft, members, &exits, merged))? {
            let node = draft.add(node).node;
            replacements.extend(exits.into_iter().enumerate().map(|(index, exit)| (exit, Port { node, index })));
        }
    }
    draft.redirect(|port| replacements.get(&port).copied().unwrap_or(port));
    draft.sort();
    Ok(())
}
