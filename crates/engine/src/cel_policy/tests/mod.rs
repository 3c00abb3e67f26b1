//! Whole policies, run through the engine.
