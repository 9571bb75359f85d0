//! What the model sees of a game.

use burnmark_data::breakout::{Board, CHANNELS, SIDE};
use burnmark_harness::training::Mode;

const FRAME_SIDE: usize = 84;
const CELL_PIXELS: usize = FRAME_SIDE / SIDE;
const BORDER: usize = (FRAME_SIDE - SIDE * CELL_PIXELS) / 2;
/// Of the paddle, the ball, its trail and a brick. The brightest shows.
const GREYS: [f32; CHANNELS] = [0.8, 1.0, 0.3, 0.55];

type Cells = [[[bool; CHANNELS]; SIDE]; SIDE];

/// A game's last boards, the newest last. They are drawn only when a batch needs them.
#[derive(Clone, Copy)]
pub struct Screen([Cells; CHANNELS]);

impl Screen {
    pub fn new(board: &Board) -> Self {
        Self([board.cells(); CHANNELS])
    }

    pub fn show(&mut self, board: &Board) {
        self.0[0] = board.cells();
        self.0.rotate_left(1);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Observation {
    /// The newest board's own channels.
    Channels,
    /// Each board as a grey frame of Atari's size.
    Frames,
}

impl Observation {
    pub fn new(side: Option<usize>, mode: Mode) -> Self {
        match (side, mode) {
            (Some(SIDE), _) | (None, Mode::Fit | Mode::Eval) => Self::Channels,
            _ => Self::Frames,
        }
    }

    pub fn side(self) -> usize {
        if self == Self::Channels {
            SIDE
        } else {
            FRAME_SIDE
        }
    }

    pub fn values(self) -> usize {
        self.side().pow(2) * CHANNELS
    }

    /// The values, and their shape: [screens, side, side, channels].
    pub fn draw<'a>(
        self,
        screens: impl ExactSizeIterator<Item = &'a Screen>,
    ) -> (Vec<f32>, [usize; 4]) {
        let shape = [screens.len(), self.side(), self.side(), CHANNELS];
        let mut pixels = Vec::with_capacity(screens.len() * self.side().pow(2));
        for Screen(boards) in screens {
            match self {
                Self::Channels => pixels.extend(
                    boards[CHANNELS - 1]
                        .as_flattened()
                        .iter()
                        .map(|it| it.map(f32::from)),
                ),
                Self::Frames => draw_frames(boards, &mut pixels),
            }
        }
        (pixels.into_flattened(), shape)
    }
}

fn draw_frames(boards: &[Cells; CHANNELS], pixels: &mut Vec<[f32; CHANNELS]>) {
    let grey = |cell: [bool; CHANNELS]| {
        (0..CHANNELS)
            .map(|it| f32::from(cell[it]) * GREYS[it])
            .fold(0.0, f32::max)
    };
    let dark = [[0.0; CHANNELS]; FRAME_SIDE];
    (0..BORDER).for_each(|_| pixels.extend_from_slice(&dark));
    for row in 0..SIDE {
        let mut line = dark;
        for (column, cell) in line[BORDER..]
            .as_chunks_mut::<CELL_PIXELS>()
            .0
            .iter_mut()
            .enumerate()
        {
            cell.fill(boards.each_ref().map(|board| grey(board[row][column])));
        }
        (0..CELL_PIXELS).for_each(|_| pixels.extend_from_slice(&line));
    }
    (0..BORDER).for_each(|_| pixels.extend_from_slice(&dark));
}
