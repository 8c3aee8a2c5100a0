//! `Debug` for the public types that hold closures or a loop's insides, so that users can derive it.

use std::fmt;

macro_rules! by_name {
    ($($(#[$needs:meta])? $($path:ident)::+ $(<$($lifetime:lifetime),* $(;)? $($type:ident),*>)?,)*) => {$(
        $(#[$needs])?
        impl $(<$($lifetime,)* $($type),*>)? fmt::Debug for crate::$($path)::+ $(<$($lifetime,)* $($type),*>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let [.., name] = [$(stringify!($path)),+];
                f.debug_struct(name).finish_non_exhaustive()
            }
        }
    )*};
}

by_name! {
    Arrival<'a>,
    Channel<T, S>,
    Connection<'a>,
    Context<'a; H, S>,
    EventLoop<S>,
    Listener,
    LoopContext<'a; S>,
    Reactor,
    Running<S>,
    Server<S>,
    Target,
    Udp,
    #[cfg(feature = "testing")] testing::Peer,
    #[cfg(feature = "testing")] testing::PeerListener,
    #[cfg(feature = "testing")] testing::Simulated<S>,
    #[cfg(feature = "testing")] testing::Simulation,
}
