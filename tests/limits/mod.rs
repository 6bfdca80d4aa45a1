//! Input past a limit, and more requests than the broker can take.
