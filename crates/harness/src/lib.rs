//! Flags, devices, the training loop, checks and checkpoints.
