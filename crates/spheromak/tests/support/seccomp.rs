//! Takes a system call away from the calling thread, and from the threads that it starts.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// A later filter's error number replaces an earlier one's.
pub fn forbid(call: libc::c_long, action: SeccompAction) {
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new([(call, vec![])].into(), SeccompAction::Allow, action, architecture);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}
