//! The admission server and the controllers.
