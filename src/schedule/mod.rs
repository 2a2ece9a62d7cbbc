//! Threads and batches for searches.
