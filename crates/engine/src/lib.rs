//! Compiles policies and exceptions, and decides.
