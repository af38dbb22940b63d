//! Runs operations in the order that [`Queue`] allows: small ones on the caller, the rest on a worker thread.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, PoisonError};

use mxide_tensor::{Error, Result, error};

use crate::habit;
use crate::queue::{Access, Outcome, Queue, VarKey};
use crate::sync::{Condvar, LazyLock, Mutex, MutexGuard, lock, spawn, thread_local};
use crate::threads::{is_naive, lane_count, worker_count};

/// A caller that runs this far ahead of the workers waits for them, which bounds the queue's memory.
/// Tests reach it within a few operations.
const MOST_QUEUED: usize = if cfg!(test) { 4 } else { 1024 };
/// So does one that has allocated this many bytes since the queue was empty, which the queued work may be holding.
const MOST_BYTES_AHEAD: usize = 32 << 20;
const WORKER_STACK: usize = 8 << 20;

type Work = Box<dyn FnOnce(Completion) + Send>;
type Deferred = Box<dyn FnOnce()>;

#[derive(Default)]
pub struct State {
    queue: Queue<Work>,
    /// Operations that were pushed and have not completed.
    unfinished: usize,
    /// Threads that are running queued work.
    busy_lanes: usize,
    workers: usize,
    idle_workers: usize,
    waiters: usize,
    /// The waiters that block a lane, and so must run whatever becomes ready.
    nested_waiters: usize,
    /// The waiters that ran too far ahead.
    throttled: usize,
}

type Locked = MutexGuard<'static, State>;

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    crate::fork::install_handlers();
    Mutex::default()
});
static WORK_IS_READY: Condvar = Condvar::new();
static PROGRESS: Condvar = Condvar::new();

thread_local! {
    /// Whether this thread is inside an operation, as a callback that calls the library is.
    static IS_NESTED: Cell<bool> = const { Cell::new(false) };
}

std::thread_local! {
    /// See [`outside_operations`].
    static DEFERRED: RefCell<Vec<Deferred>> = const { RefCell::new(Vec::new()) };
    /// See [`MOST_BYTES_AHEAD`].
    static BYTES_AHEAD: Cell<usize> = const { Cell::new(0) };
}

/// Says that this thread has given an array its memory.
pub fn note_allocation(bytes: usize) {
    BYTES_AHEAD.set(BYTES_AHEAD.get().saturating_add(bytes));
}

/// Something that operations read and write, such as an array's memory.
#[derive(Debug)]
pub struct Var(VarShare);

impl Var {
    /// A variable that orders operations but does not pass one's failure on to the next.
    pub fn for_ordering() -> Self {
        Self(VarShare::new(false))
    }

    pub(crate) fn share(&self) -> VarShare {
        self.0.clone()
    }
}

impl Default for Var {
    fn default() -> Self {
        Self(VarShare::new(true))
    }
}

/// Keeps a variable in the queue. Its [`Var`] has one, and so has every [`Access`] that names it.
#[derive(Clone, Debug)]
pub struct VarShare(Arc<Registration>);

impl VarShare {
    fn new(can_fail: bool) -> Self {
        let key = lock(&STATE).queue.add_var(can_fail);
        Self(Arc::new(Registration(key)))
    }

    pub fn key(&self) -> VarKey {
        self.0.0
    }
}

#[derive(Debug)]
struct Registration(VarKey);

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&STATE).queue.remove_var(self.0);
    }
}

/// Whether an operation takes long enough to be worth handing to another thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    /// It only starts a transfer, so it goes ahead of other work that is ready.
    Handover,
    Small,
    Large,
    /// Large, and nothing but arithmetic, so a caller that would only wait for it may as well run it.
    LargeKernel,
}

/// Holds an operation's variables until it is finished, from any thread.
pub struct Completion(Option<Access>);

impl Completion {
    pub fn finish(mut self, result: Result<()>) {
        self.end(result.map_or_else(Outcome::Failed, |()| Outcome::Done));
    }

    fn end(&mut self, outcome: Outcome) {
        if let Some(access) = self.0.take() {
            let mut state = lock(&STATE);
            state.unfinished -= 1;
            state.release(&access, outcome);
            // The access may have a variable's last share, whose removal takes the lock.
            drop(state);
            drop(access);
        }
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.end(Outcome::Failed(error!("an operation ended without a result")));
        }
    }
}

impl State {
    fn release(&mut self, access: &Access, outcome: Outcome) {
        let freed_a_thread = self.queue.release(access, outcome);
        if self.queue.has_ready() {
            self.wake_worker();
        }
        if self.waiters > 0 && (freed_a_thread || self.has_drained() || self.nested_waiters > 0) {
            PROGRESS.notify_all();
        }
    }

    /// Whether a thread that waits for the queue as a whole has something to wake up for.
    fn has_drained(&self) -> bool {
        let is_relieved = self.throttled > 0 && (self.queue.len() <= MOST_QUEUED / 2 || !self.queue.has_ready());
        self.unfinished == 0 || is_relieved
    }

    /// If no worker can be started, waiting threads do the work.
    fn wake_worker(&mut self) {
        if self.idle_workers == 0 && self.workers < worker_count() {
            self.workers += usize::from(spawn("mxide-engine", WORKER_STACK, serve));
        } else if self.idle_workers > 0 && self.busy_lanes < lane_count() {
            WORK_IS_READY.notify_one();
        }
    }

    /// Forgets the threads that a forked child does not have.
    pub fn forget_threads(&mut self) {
        self.workers = 0;
        self.idle_workers = 0;
        self.waiters = 0;
        self.nested_waiters = 0;
        self.throttled = 0;
        self.busy_lanes = self.busy_lanes.min(usize::from(IS_NESTED.get()));
    }
}

fn serve() {
    let mut state = lock(&STATE);
    loop {
        if state.queue.has_ready() && state.busy_lanes < lane_count() {
            state = run_next(state);
        } else {
            state.idle_workers += 1;
            state = WORK_IS_READY.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.idle_workers -= 1;
        }
    }
}

fn run_next(mut state: Locked) -> Locked {
    let Some((access, work)) = state.queue.pop_ready() else { return state };
    state.busy_lanes += 1;
    let bytes_ahead = BYTES_AHEAD.get();
    start(state, access, work);
    BYTES_AHEAD.set(bytes_ahead);
    let mut state = lock(&STATE);
    state.busy_lanes -= 1;
    if state.throttled > 0 && state.has_drained() {
        PROGRESS.notify_all();
    }
    let deferred = take_deferred();
    if deferred.is_empty() {
        return state;
    }
    // This may block for as long as another thread waits for the queue, so that one must take over the lane.
    PROGRESS.notify_all();
    drop(state);
    deferred.into_iter().for_each(|action| action());
    lock(&STATE)
}

/// Runs `action` now or, inside an operation, once that has ended.
///
/// It is for calls into the host that may need a lock whose holder waits for operations, as a forking interpreter does.
pub fn outside_operations(action: impl FnOnce() + 'static) {
    let mut action = Some(Box::new(action) as Deferred);
    if IS_NESTED.get() {
        let _ = DEFERRED.try_with(|deferred| deferred.borrow_mut().extend(action.take()));
    }
    action.into_iter().for_each(|action| action());
}

fn take_deferred() -> Vec<Deferred> {
    if IS_NESTED.get() { Vec::new() } else { DEFERRED.try_with(RefCell::take).unwrap_or_default() }
}

/// Starts an operation that holds its variables.
fn start(state: Locked, access: Access, work: impl FnOnce(Completion)) {
    let has_failed = state.queue.has_failure(&access);
    drop(state);
    let mut completion = Completion(Some(access));
    let was_nested = IS_NESTED.replace(true);
    if has_failed {
        completion.end(Outcome::Skipped);
    } else {
        // A panic drops the completion, which fails the operation.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(completion)));
    }
    IS_NESTED.set(was_nested);
}

/// Blocks until `is_over`, running queued work meanwhile if a lane is free or the wait would block its own lane.
fn wait_until(mut state: Locked, is_over: impl Fn(&State) -> bool) -> Locked {
    while !is_over(&state) {
        if state.queue.has_ready() && (IS_NESTED.get() || state.busy_lanes < lane_count()) {
            state = run_next(state);
        } else {
            state.waiters += 1;
            state.nested_waiters += usize::from(IS_NESTED.get());
            state = PROGRESS.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.waiters -= 1;
            state.nested_waiters -= usize::from(IS_NESTED.get());
        }
    }
    if state.queue.has_ready() {
        state.wake_worker();
    }
    state
}

/// Schedules `work`. Its error surfaces when something that it writes is read, or in [`wait_all`].
pub fn push(access: Access, size: Size, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    push_async(access, size, |completion: Completion| completion.finish(Error::catch(work)))
}

/// Schedules work that ends when it finishes its [`Completion`], which may be after it returns.
pub fn push_async(access: Access, size: Size, work: impl FnOnce(Completion) + Send + 'static) -> Result<()> {
    let naive_access = is_naive().then(|| access.clone());
    let mut state = lock(&STATE);
    state.unfinished += 1;
    let may_run_here = matches!(size, Size::Handover | Size::Small) || is_naive() || IS_NESTED.get();
    let is_acquired = may_run_here && state.queue.try_acquire(&access);
    if is_acquired {
        start(state, access, work);
        take_deferred().into_iter().for_each(|action| action());
    } else {
        state.queue.enqueue(access, Some(Box::new(work)), size == Size::Handover);
        let is_alone = state.unfinished == 1 && state.busy_lanes == 0;
        let runs_here = size == Size::LargeKernel && is_alone && habit::waits_at_once();
        if runs_here {
            state = run_next(state);
        }
        if size == Size::LargeKernel {
            habit::note_push(runs_here);
        }
        if state.queue.has_ready() {
            state.wake_worker();
        }
        if state.nested_waiters > 0 {
            PROGRESS.notify_all();
        }
        let holds_much = BYTES_AHEAD.get() > MOST_BYTES_AHEAD;
        if holds_much || state.queue.len() == 1 {
            BYTES_AHEAD.set(0);
        }
        if (holds_much || state.queue.len() > MOST_QUEUED) && !IS_NESTED.get() {
            let relieved_at = if holds_much { 1 } else { MOST_QUEUED / 2 };
            state.throttled += 1;
            // With nothing ready, the queue may be waiting for a completion that this thread is to give.
            let is_stalled = |state: &State| state.busy_lanes == 0 && !state.queue.has_ready();
            state = wait_until(state, |state| state.queue.len() <= relieved_at || is_stalled(state));
            state.throttled -= 1;
        }
        drop(state);
    }
    naive_access.map_or(Ok(()), |access| run_now(access, || Ok(())))
}

/// Waits for everything ahead on the variables, then runs `work` on this thread unless one of them has failed.
pub fn run_now<T>(mut access: Access, work: impl FnOnce() -> Result<T>) -> Result<T> {
    habit::note_wait();
    let mut state = lock(&STATE);
    let is_acquired = state.queue.try_acquire(&access);
    if !is_acquired {
        let task = state.queue.enqueue(access, None, false);
        state = wait_until(state, |state| state.queue.holds_its_variables(task));
        access = state.queue.claim(task);
    }
    let failure = state.queue.take_failure(&access);
    state.unfinished += 1;
    drop(state);
    let completion = Completion(Some(access));
    let was_nested = IS_NESTED.replace(true);
    let result = failure.map_or_else(|| Error::catch(work), Err);
    IS_NESTED.set(was_nested);
    completion.finish(Ok(()));
    take_deferred().into_iter().for_each(|action| action());
    result
}

pub fn is_nested() -> bool {
    IS_NESTED.get()
}

/// The scheduler with nothing in flight. Inside an operation, which cannot outlast itself, nothing is waited for.
pub fn lock_when_idle() -> Locked {
    wait_until(lock(&STATE), |state| state.unfinished == 0 || IS_NESTED.get())
}

/// Waits for all operations, and reports the first error that nothing has reported yet.
pub fn wait_all() -> Result<()> {
    habit::note_wait();
    if IS_NESTED.get() { Ok(()) } else { lock_when_idle().queue.take_any_failure().map_or(Ok(()), Err) }
}
