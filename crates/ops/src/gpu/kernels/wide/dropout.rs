//! Dropout whose key lies in a buffer, so that a recorded step can be replayed with another.

use super::{super::Dropout, *};

/// Where to find a mask.
#[derive(CubeLaunch, CubeType)]
pub struct Draw {
    pub keys: Box<[u32]>,
    pub slot: usize,
    pub threshold: u32,
    pub scale: f32,
}

#[derive(CubeType)]
pub struct Mask {
    dropout: Dropout,
    #[cube(comptime)]
    is_on: bool,
}

#[cube]
impl Mask {
    pub fn of(draw: &ComptimeOption<Draw>) -> Mask {
        #[comptime]
        match draw {
            ComptimeOption::Some(draw) => Mask {
                dropout: Dropout {
                    low_key: draw.keys[2 * draw.slot],
                    high_key: draw.keys[2 * draw.slot + 1],
                    threshold: draw.threshold,
                    scale: draw.scale,
                },
                is_on: true,
            },
            ComptimeOption::None => Mask {
                dropout: Dropout {
                    low_key: 0u32,
                    high_key: 0u32,
                    threshold: 0u32,
                    scale: 1.0f32,
                },
                is_on: false,
            },
        }
    }

    /// For the values from `first` on, in steps of `step`.
    pub fn factors_from<N: Size>(&self, first: usize, step: usize) -> Floats<N> {
        let mut factors = Floats::<N>::new(1.0f32);
        if comptime!(self.is_on) {
            #[unroll]
            for index in 0..N::value() {
                factors.insert(index, self.dropout.factor(first + index * step));
            }
        }
        factors
    }

    /// For the vector number `at`.
    pub fn factors<N: Size>(&self, at: usize) -> Floats<N> {
        self.factors_from::<N>(at * N::value(), 1usize)
    }
}

#[cube(launch)]
pub fn drop_out<F: Float, N: Size>(
    values: &[Vector<F, N>],
    output: &mut [Vector<F, N>],
    vectors: usize,
    draw: &ComptimeOption<Draw>,
    #[define(F)] _element: ElemType,
) {
    let at = ABSOLUTE_POS;
    if at < vectors {
        let kept = Floats::<N>::cast_from(values[at]) * Mask::of(draw).factors::<N>(at);
        output[at] = Vector::cast_from(kept);
    }
}
