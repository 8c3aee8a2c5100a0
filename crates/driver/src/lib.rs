//! The operating-system layer of spheromak.
