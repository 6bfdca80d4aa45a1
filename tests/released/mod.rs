//! What earlier releases stored and said.
