//! The models, free of flags, clocks and backends.
