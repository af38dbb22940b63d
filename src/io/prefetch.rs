//! Prepares batches on a thread of its own, a bounded number ahead of the reader.

use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use mxide_tensor::{Error, Result, ensure, error, lock};

use crate::batches::{Batch, Batches};

const MOST_AHEAD: u64 = 1024;

struct Producer {
    queue: Receiver<Result<Batch>>,
    thread: JoinHandle<()>,
}

pub struct DataIter {
    batches: Arc<Mutex<Box<dyn Batches>>>,
    ahead: usize,
    process: u32,
    pass: u64,
    producer: Option<Producer>,
    /// The batch last given, or the error that ended this epoch.
    current: Result<Option<Batch>>,
}

impl DataIter {
    pub(crate) fn new(mut batches: Box<dyn Batches>, ahead: u64) -> Result<Self> {
        batches.restart(0)?;
        let (batches, process) = (Arc::new(Mutex::new(batches)), std::process::id());
        // The producer holds one more batch while it waits for room.
        let ahead = ahead.clamp(1, MOST_AHEAD) as usize - 1;
        let mut iterator = Self { batches, ahead, process, pass: 0, producer: None, current: Ok(None) };
        iterator.start()?;
        Ok(iterator)
    }

    fn start(&mut self) -> Result<()> {
        let ((sender, queue), batches) = (sync_channel(self.ahead), self.batches.clone());
        let produce = move || {
            let mut batches = lock(&batches);
            while let Some(batch) = Error::catch(|| batches.next()).transpose() {
                let has_failed = batch.is_err();
                if sender.send(batch).is_err() || has_failed {
                    break;
                }
            }
        };
        let thread = crate::new_thread()?.spawn(produce)?;
        self.producer = Some(Producer { queue, thread });
        Ok(())
    }

    fn stop(&mut self) {
        if let Some(Producer { queue, thread }) = self.producer.take() {
            drop(queue);
            let _ = thread.join();
        }
    }

    fn check_process(&self) -> Result<()> {
        let is_own = self.process == std::process::id();
        ensure!(is_own, "this iterator was made before a fork, by process {}; make a new one here", self.process);
        Ok(())
    }

    /// Moves to the next batch, if the epoch has one. After an error it fails until it is reset.
    pub fn advance(&mut self) -> Result<bool> {
        self.check_process()?;
        self.current.as_ref().map_err(Error::clone)?;
        match self.producer.as_ref().and_then(|producer| producer.queue.recv().ok()) {
            Some(batch) => self.current = batch.map(Some),
            None => return Ok(false),
        }
        self.current().map(|_| true)
    }

    pub fn current(&self) -> Result<&Batch> {
        let batch = self.current.as_ref().map_err(Error::clone)?;
        batch.as_ref().ok_or_else(|| error!("the iterator has no batch yet: call MXDataIterNext first"))
    }

    /// Starts the next epoch. What was prepared ahead but never given has no effect on it.
    pub fn reset(&mut self) -> Result<()> {
        self.check_process()?;
        self.stop();
        let gave_padding =
            std::mem::replace(&mut self.current, Ok(None)).is_ok_and(|last| last.is_some_and(|last| last.pad > 0));
        let resumed = gave_padding.then(|| lock(&self.batches).resume()).flatten();
        self.pass = resumed.unwrap_or(self.pass + 1);
        let restarted = if resumed.is_some() { Ok(()) } else { lock(&self.batches).restart(self.pass) };
        restarted.and_then(|()| self.start()).inspect_err(|error| self.current = Err(error.clone()))
    }
}

impl Drop for DataIter {
    fn drop(&mut self) {
        match self.check_process() {
            Ok(()) => self.stop(),
            // The thread did not come through the fork, and the queue's lock may be held for ever.
            Err(_) => std::mem::forget(self.producer.take()),
        }
    }
}
