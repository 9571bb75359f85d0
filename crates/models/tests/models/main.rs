//! The tests of every model, in one executable because each links Burn.

mod bert;
