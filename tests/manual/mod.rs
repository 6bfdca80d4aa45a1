//! The examples of the manual, typed as they stand.
