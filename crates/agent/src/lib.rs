//! The library that the CUDA driver loads into a program when `CUDA_INJECTION64_PATH` names it.
//!
//! CUPTI's callbacks add records to a [`ledger::Ledger`]. The agent's own thread decides when to
//! trace, and empties the ledger into sockets. The program's threads never wait for the daemon.

mod buffers;
mod busy;
mod counters;
#[allow(unsafe_code)]
mod cupti;
mod digest;
#[allow(unsafe_code)]
mod driver;
#[allow(unsafe_code)]
mod host;
mod ledger;
mod link;
mod locate;
mod lull;
mod names;
mod profile;
mod record;
mod report;
mod reporter;
mod sampler;
mod session;
mod source;
mod starpu;
mod submissions;
mod tail;
mod tracer;
mod uplink;
mod usage;
mod windows;

/// The driver calls this once, within `cuInit`. It is the only symbol that the agent exports.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> std::ffi::c_int {
    host::as_agent(session::cuda_has_arrived);
    1
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
