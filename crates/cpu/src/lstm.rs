//! An LSTM's recurrence, forward and backward, with PyTorch's order of gates: input, forget, cell, output.
//!
//! Sequences do not depend on each other, so a task takes some of them through every step, and
//! threads never meet in between.

use crate::{
    gemm::{Matrix, Packed, Product},
    pieces::zeros,
    row_math::{each_span, sigmoid, tanh},
    simd::{self, Kernel, Lanes},
};
use rayon::prelude::*;

/// Gates are `[sequences, length, 4 * width]`. A state is `[2, sequences, width]`: the hidden
/// values, and then the cells.
#[derive(Clone, Copy)]
pub struct Lstm<'a> {
    pub sequences: usize,
    pub length: usize,
    pub width: usize,
    /// `[sequences, length]`. A step with a zero keeps the state, and its output is zero.
    pub mask: Option<&'a [f32]>,
    pub is_reversed: bool,
}

/// The state before each step, as `[sequences, length, width]` twice.
pub struct History {
    hidden: Vec<f32>,
    cells: Vec<f32>,
}

impl Lstm<'_> {
    /// The outputs, followed by the last state. `gates` come as the projected inputs, and are left
    /// activated for [`Self::backward`]. `packed` is the transpose of the weight, `[4 * width, width]`.
    pub fn forward(
        self,
        gates: &mut [f32],
        packed: &Packed,
        state: &[f32],
        training: bool,
    ) -> (Vec<f32>, Option<History>) {
        let (width, rows) = (self.width, self.rows_per_task());
        let (all, sequence) = (self.sequences * self.length * width, self.length * width);
        assert_eq!(
            [gates.len(), state.len()],
            [4 * all, 2 * self.sequences * width]
        );
        let mut result = zeros(all + state.len());
        let (outputs, last) = result.split_at_mut(all);
        last.copy_from_slice(state);
        let (hidden, cells) = last.split_at_mut(state.len() / 2);
        let mut history = training.then(|| History {
            hidden: zeros(all),
            cells: zeros(all),
        });
        let mut kept = history.iter_mut().flat_map(|it| {
            (it.hidden.chunks_mut(rows * sequence)).zip(it.cells.chunks_mut(rows * sequence))
        });
        let kept = Vec::from_iter((0..self.sequences.div_ceil(rows)).map(|_| kept.next()));
        let tasks = (
            gates.par_chunks_mut(4 * rows * sequence),
            outputs.par_chunks_mut(rows * sequence),
            hidden.par_chunks_mut(rows * width),
            cells.par_chunks_mut(rows * width),
            kept,
        );
        let tasks = tasks.into_par_iter().enumerate();
        tasks.for_each(|(task, (gates, outputs, hidden, cells, mut kept))| {
            let own = hidden.len() / width;
            for step in self.steps() {
                self.product(Matrix::new(hidden, own, width), packed)
                    .add_to(&mut gates[4 * step * width..], 4 * sequence);
                for row in (0..own).filter(|row| self.is_real(task * rows + row, step)) {
                    let at = row * sequence + step * width;
                    let hidden = &mut hidden[row * width..][..width];
                    let cells = &mut cells[row * width..][..width];
                    if let Some((earlier_hidden, earlier_cells)) = &mut kept {
                        earlier_hidden[at..][..width].copy_from_slice(hidden);
                        earlier_cells[at..][..width].copy_from_slice(cells);
                    }
                    simd::dispatch(Cell {
                        gates: &mut gates[4 * at..][..4 * width],
                        hidden,
                        cells,
                    });
                    outputs[at..][..width].copy_from_slice(hidden);
                }
            }
        });
        (result, history)
    }

    /// Replaces `gates` with their gradient, and gives those of the weight and the first state.
    /// `gradient` is that of all that [`Self::forward`] gave.
    pub fn backward(
        self,
        gates: &mut [f32],
        weight: &[f32],
        history: &History,
        gradient: &[f32],
    ) -> [Vec<f32>; 2] {
        let (width, rows) = (self.width, self.rows_per_task());
        let (steps, sequence) = (self.sequences * self.length, self.length * width);
        let packed = Packed::new(Matrix::new(weight, 4 * width, width));
        let mut state = gradient[steps * width..].to_vec();
        let (hidden, cells) = state.split_at_mut(self.sequences * width);
        let tasks = (
            gates.par_chunks_mut(4 * rows * sequence),
            hidden.par_chunks_mut(rows * width),
            cells.par_chunks_mut(rows * width),
        );
        let tasks = tasks.into_par_iter().enumerate();
        tasks.for_each(|(task, (gates, hidden, cells))| {
            let (own, first) = (hidden.len() / width, task * rows * sequence);
            for step in self.steps().rev() {
                for row in 0..own {
                    let at = row * sequence + step * width;
                    let gates = &mut gates[4 * at..][..4 * width];
                    if !self.is_real(task * rows + row, step) {
                        gates.fill(0.0);
                        continue;
                    }
                    simd::dispatch(CellBackward {
                        gates,
                        earlier_cells: &history.cells[first + at..][..width],
                        output: &gradient[first + at..][..width],
                        hidden: &mut hidden[row * width..][..width],
                        cells: &mut cells[row * width..][..width],
                    });
                }
                let slopes =
                    Matrix::strided(&gates[4 * step * width..], own, 4 * width, 4 * sequence);
                self.product(slopes, &packed).add_to(hidden, width);
            }
        });
        let weight = Product::new(
            Matrix::new(gates, steps, 4 * width).t(),
            Matrix::new(&history.hidden, steps, width),
        );
        [weight.to_vec(), state]
    }

    /// A task reads the whole weight in every step, so it needs some rows to repay that.
    fn rows_per_task(&self) -> usize {
        const FEWEST: usize = 12;
        (self.sequences.div_ceil(rayon::current_num_threads())).max(FEWEST)
    }

    /// A lone task shares its products among the threads instead.
    fn product<'p>(&self, left: Matrix<'p>, right: &'p Packed) -> Product<'p> {
        let product = Product::new(left, right.matrix());
        match self.sequences > self.rows_per_task() {
            true => product.serial(),
            false => product,
        }
    }

    fn steps(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.length).map(|step| match self.is_reversed {
            true => self.length - 1 - step,
            false => step,
        })
    }

    fn is_real(&self, sequence: usize, step: usize) -> bool {
        (self.mask).is_none_or(|mask| mask[sequence * self.length + step] != 0.0)
    }
}

fn quarters(gates: &mut [f32]) -> [&mut [f32]; 4] {
    let mut parts = gates.chunks_exact_mut(gates.len() / 4);
    [(); 4].map(|()| parts.next().expect("four gates"))
}

struct Cell<'a> {
    gates: &'a mut [f32],
    hidden: &'a mut [f32],
    cells: &'a mut [f32],
}

impl Kernel for Cell<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let [inputs, forgets, candidates, outputs] = quarters(self.gates);
        each_span::<V>(
            self.cells.len(),
            #[inline(always)]
            |span| {
                let input = sigmoid(span.load::<V>(inputs));
                let forget = sigmoid(span.load::<V>(forgets));
                let candidate = tanh(span.load::<V>(candidates));
                let output = sigmoid(span.load::<V>(outputs));
                span.store(input, inputs);
                span.store(forget, forgets);
                span.store(candidate, candidates);
                span.store(output, outputs);
                let cell = forget.mul_add(span.load(self.cells), input * candidate);
                span.store(cell, self.cells);
                span.store(output * tanh(cell), self.hidden);
            },
        );
    }
}

/// `output`, `hidden` and `cells` are gradients. That of the hidden values is used up.
struct CellBackward<'a> {
    gates: &'a mut [f32],
    earlier_cells: &'a [f32],
    output: &'a [f32],
    hidden: &'a mut [f32],
    cells: &'a mut [f32],
}

impl Kernel for CellBackward<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let ([inputs, forgets, candidates, outputs], one) = (quarters(self.gates), V::splat(1.0));
        each_span::<V>(
            self.cells.len(),
            #[inline(always)]
            |span| {
                let (input, forget): (V, V) = (span.load(inputs), span.load(forgets));
                let (candidate, output): (V, V) = (span.load(candidates), span.load(outputs));
                let earlier: V = span.load(self.earlier_cells);
                let squashed = tanh(forget.mul_add(earlier, input * candidate));
                let to_hidden = span.load::<V>(self.hidden) + span.load(self.output);
                let to_cell =
                    (to_hidden * output).mul_add(one - squashed * squashed, span.load(self.cells));
                span.store(to_cell * candidate * input * (one - input), inputs);
                span.store(to_cell * earlier * forget * (one - forget), forgets);
                span.store(to_cell * input * (one - candidate * candidate), candidates);
                span.store(to_hidden * squashed * output * (one - output), outputs);
                span.store(to_cell * forget, self.cells);
                span.store(V::splat(0.0), self.hidden);
            },
        );
    }
}
