//! MinAtar's Breakout (Young and Tian, arXiv:1903.03176), written from its rules.

use burnmark_core::random::{Generator, Seed};
use rand::RngExt;
use std::ops::RangeInclusive;

pub const SIDE: usize = 10;
/// The paddle, the ball, where the ball was, and the bricks.
pub const CHANNELS: usize = 4;
/// Number 1 moves left and 3 right. The rest do nothing in this game.
pub const ACTIONS: usize = 6;
/// The chance that the action before is repeated in place of the chosen one.
const STICKINESS: f64 = 0.1;
const BRICK_ROWS: RangeInclusive<usize> = 1..=3;
const LAST: i32 = SIDE as i32 - 1;

/// The game without its chance.
#[derive(Clone, Debug)]
pub struct Board {
    paddle: i32,
    /// Each is a column and a row.
    ball: [i32; 2],
    trail: [i32; 2],
    heading: [i32; 2],
    bricks: [[bool; SIDE]; SIDE],
    has_just_struck: bool,
}

impl Board {
    pub fn new(starts_left: bool) -> Self {
        let ball = [if starts_left { 0 } else { LAST }, 3];
        let heading = [if starts_left { 1 } else { -1 }, 1];
        let mut board = Self {
            paddle: 4,
            ball,
            trail: ball,
            heading,
            bricks: Default::default(),
            has_just_struck: false,
        };
        board.bricks[BRICK_ROWS].fill([true; SIDE]);
        board
    }

    /// Whether a brick was won, and whether the game is over.
    pub fn step(&mut self, action: usize) -> (bool, bool) {
        self.paddle =
            (self.paddle + i32::from(action == 3) - i32::from(action == 1)).clamp(0, LAST);
        let [mut x, mut y] = [0, 1].map(|axis| self.ball[axis] + self.heading[axis]);
        if !(0..=LAST).contains(&x) {
            (x, self.heading[0]) = (x.clamp(0, LAST), -self.heading[0]);
        }
        let meets_brick = y >= 0 && self.bricks[y as usize][x as usize];
        let (scores, mut is_over) = (meets_brick && !self.has_just_struck, false);
        if scores {
            self.bricks[y as usize][x as usize] = false;
        } else if y == LAST {
            if !self.bricks.as_flattened().contains(&true) {
                self.bricks[BRICK_ROWS].fill([true; SIDE]);
            }
            // Met at its corner, the paddle sends the ball back the way that it came.
            let is_cornered = self.paddle != self.ball[0] && self.paddle == x;
            self.heading[0] *= if is_cornered { -1 } else { 1 };
            is_over = self.paddle != self.ball[0] && !is_cornered;
        }
        if y < 0 || scores || (y == LAST && !is_over) {
            (y, self.heading[1]) = (self.ball[1], -self.heading[1]);
        }
        (self.trail, self.ball, self.has_just_struck) = (self.ball, [x, y], meets_brick);
        (scores, is_over)
    }

    /// [rows, columns, channels].
    pub fn cells(&self) -> [[[bool; CHANNELS]; SIDE]; SIDE] {
        let mut cells = self
            .bricks
            .map(|row| row.map(|is_brick| [false, false, false, is_brick]));
        for (channel, [x, y]) in [[self.paddle, LAST], self.ball, self.trail]
            .into_iter()
            .enumerate()
        {
            cells[y as usize][x as usize][channel] = true;
        }
        cells
    }
}

/// Game after game, with sticky actions.
#[derive(Clone, Debug)]
pub struct Breakout {
    board: Board,
    last_action: usize,
    random: Generator,
}

impl Breakout {
    pub fn new(seed: Seed) -> Self {
        let mut random = seed.generator();
        Self {
            board: Board::new(random.random()),
            last_action: 0,
            random,
        }
    }

    /// As [`Board::step`]. When a game is over, the next has begun.
    pub fn step(&mut self, action: usize) -> (bool, bool) {
        if !self.random.random_bool(STICKINESS) {
            self.last_action = action;
        }
        let (scores, is_over) = self.board.step(self.last_action);
        if is_over {
            self.board = Board::new(self.random.random());
        }
        (scores, is_over)
    }

    pub fn board(&self) -> &Board {
        &self.board
    }
}
