//! The order of operations: who may read or write each variable next. No thread or lock is in sight here.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use mxide_tensor::Error;
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;

use crate::failures::{Failure, Failures};
use crate::scheduler::{Var, VarShare};

new_key_type! {
    pub struct VarKey;
    pub struct TaskKey;
}

/// The variables that one operation reads and writes. It keeps them alive, so a [`Var`] may be dropped at any time.
///
/// Dropping a variable's last share takes the scheduler's lock, so the last copy of this must go outside it.
#[derive(Clone, Default)]
pub struct Access(SmallVec<[Use; 6]>);

#[derive(Clone)]
struct Use {
    var: VarShare,
    is_write: bool,
}

impl Access {
    /// A variable that is both read and written counts as written.
    pub fn new<'a>(reads: impl IntoIterator<Item = &'a Var>, writes: impl IntoIterator<Item = &'a Var>) -> Self {
        let mut uses = SmallVec::<[Use; 6]>::new();
        writes.into_iter().for_each(|var| uses.push(Use { var: var.share(), is_write: true }));
        reads.into_iter().for_each(|var| uses.push(Use { var: var.share(), is_write: false }));
        uses.sort_unstable_by_key(|each| (each.var.key(), !each.is_write));
        uses.dedup_by_key(|each| each.var.key());
        Self(uses)
    }

    pub fn read(var: &Var) -> Self {
        Self::new([var], [])
    }

    pub fn write(var: &Var) -> Self {
        Self::new([], [var])
    }

    /// Each variable, and whether it is written.
    fn uses(&self) -> impl Iterator<Item = (VarKey, bool)> {
        self.0.iter().map(|each| (each.var.key(), each.is_write))
    }
}

#[derive(Default)]
struct VarState {
    readers: usize,
    is_written: bool,
    waiting: VecDeque<(TaskKey, bool)>,
    failure: Option<Failure>,
    can_fail: bool,
}

impl VarState {
    fn admits(&self, is_write: bool) -> bool {
        !self.is_written && (!is_write || self.readers == 0)
    }

    fn enter(&mut self, is_write: bool) {
        if is_write { self.is_written = true } else { self.readers += 1 }
    }
}

struct Task<W> {
    blockers: usize,
    access: Access,
    /// `None` for a thread that waits to do its own work.
    work: Option<W>,
    turn: Turn,
}

/// Whether a task can wait, and the number of its submission. The least goes first, so that work which frees memory runs
/// before the later work that takes more.
type Turn = (bool, u64);

/// How an operation ended.
pub enum Outcome {
    Done,
    Failed(Error),
    /// It did not run, since a variable had failed.
    Skipped,
}

pub struct Queue<W> {
    vars: SlotMap<VarKey, VarState>,
    tasks: SlotMap<TaskKey, Task<W>>,
    ready: BinaryHeap<Reverse<(Turn, TaskKey)>>,
    submitted: u64,
    failures: Failures,
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self {
            vars: SlotMap::default(),
            tasks: SlotMap::default(),
            ready: BinaryHeap::new(),
            submitted: 0,
            failures: Failures::default(),
        }
    }
}

impl<W> Queue<W> {
    pub fn add_var(&mut self, can_fail: bool) -> VarKey {
        self.vars.insert(VarState { can_fail, ..VarState::default() })
    }

    /// No operation holds the variable or waits for it, since each has a share in it.
    pub fn remove_var(&mut self, var: VarKey) {
        self.vars.remove(var);
    }

    /// Takes the variables if nothing is ahead on any of them.
    pub fn try_acquire(&mut self, access: &Access) -> bool {
        let is_free = access.uses().all(|(var, is_write)| {
            let var = &self.vars[var];
            var.admits(is_write) && var.waiting.is_empty()
        });
        if is_free {
            access.uses().for_each(|(var, is_write)| self.vars[var].enter(is_write));
        }
        is_free
    }

    pub fn enqueue(&mut self, access: Access, work: Option<W>, is_urgent: bool) -> TaskKey {
        self.submitted += 1;
        let key = self.tasks.insert(Task { blockers: 0, access, work, turn: (!is_urgent, self.submitted) });
        let task = &mut self.tasks[key];
        for (var, is_write) in task.access.uses() {
            let var = &mut self.vars[var];
            if var.admits(is_write) && var.waiting.is_empty() {
                var.enter(is_write);
            } else {
                var.waiting.push_back((key, is_write));
                task.blockers += 1;
            }
        }
        if task.blockers == 0 && task.work.is_some() {
            self.ready.push(Reverse((task.turn, key)));
        }
        key
    }

    pub fn holds_its_variables(&self, task: TaskKey) -> bool {
        self.tasks[task].blockers == 0
    }

    /// Ends the wait of a task without work, which holds its variables.
    pub fn claim(&mut self, task: TaskKey) -> Access {
        self.tasks.remove(task).expect("only its own thread removes a task without work").access
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The operations that have not started.
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// The first work that holds its variables: the oldest, unless some is urgent.
    pub fn pop_ready(&mut self) -> Option<(Access, W)> {
        let task = self.tasks.remove(self.ready.pop()?.0.1)?;
        Some((task.access, task.work?))
    }

    /// Gives the variables up, and returns whether that freed a waiting thread.
    pub fn release(&mut self, access: &Access, outcome: Outcome) -> bool {
        let failure = match outcome {
            Outcome::Done => None,
            Outcome::Failed(error) => Some(self.failures.add(error)),
            Outcome::Skipped => self.failure(access).cloned(),
        };
        let mut freed_a_thread = false;
        for (key, is_write) in access.uses() {
            let var = &mut self.vars[key];
            if is_write {
                var.is_written = false;
                var.failure = failure.clone().filter(|_| var.can_fail);
            } else {
                var.readers -= 1;
            }
            while let Some(&(next, is_write)) = var.waiting.front().filter(|next| var.admits(next.1)) {
                var.waiting.pop_front();
                var.enter(is_write);
                let task = &mut self.tasks[next];
                task.blockers -= 1;
                match task.work {
                    _ if task.blockers > 0 => {}
                    Some(_) => self.ready.push(Reverse((task.turn, next))),
                    None => freed_a_thread = true,
                }
            }
        }
        freed_a_thread
    }

    fn failure(&self, access: &Access) -> Option<&Failure> {
        let mut failures = access.uses().filter_map(|(var, _)| self.vars[var].failure.as_ref());
        failures.find(|failure| self.failures.is_open(failure))
    }

    pub fn has_failure(&self, access: &Access) -> bool {
        self.failure(access).is_some()
    }

    /// Reports the failure of one of the variables, which then no variable has any more.
    pub fn take_failure(&mut self, access: &Access) -> Option<Error> {
        let failure = self.failure(access)?.clone();
        Some(self.failures.report(&failure))
    }

    pub fn take_any_failure(&mut self) -> Option<Error> {
        self.failures.report_oldest()
    }
}
