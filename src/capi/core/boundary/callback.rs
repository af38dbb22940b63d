//! Calls from the library back into its host.

/// Runs a call of the host's function, whose pointer must have the ABI `C-unwind`.
///
/// An interpreter that is shutting down ends its daemon threads with `pthread_exit`, which unwinds the stack. That would
/// abort the process at the first `catch_unwind`, so the thread sleeps here until the process has ended instead.
pub fn call_back<R>(call: impl FnOnce() -> R) -> R {
    struct SleepsIfThreadExits;

    impl Drop for SleepsIfThreadExits {
        fn drop(&mut self) {
            while !std::thread::panicking() {
                std::thread::sleep(std::time::Duration::MAX);
            }
        }
    }

    let guard = SleepsIfThreadExits;
    let result = call();
    std::mem::forget(guard);
    result
}
