//! One game, played by a policy, and the experiences that it leaves.

use crate::screen::Screen;
use burnmark_core::random::{Generator, Seed};
use burnmark_data::breakout::{ACTIONS, Breakout};
use rand::RngExt;

const DISCOUNT: f32 = 0.99;

#[derive(Clone, Copy)]
pub struct Prediction {
    pub logits: [f32; ACTIONS],
    pub value: f32,
}

pub struct Experience {
    pub screen: Screen,
    pub action: usize,
    /// The step's own reward, until [`with_returns`] adds what followed.
    pub reward: f32,
    pub is_over: bool,
    /// How many batches had been trained on by the network that chose the action.
    pub version: u64,
}

pub struct Player {
    game: Breakout,
    random: Generator,
    pub screen: Screen,
}

impl Player {
    pub fn new(seed: Seed) -> Self {
        let game = Breakout::new(seed.named("game"));
        Self {
            screen: Screen::new(game.board()),
            random: seed.named("actions").generator(),
            game,
        }
    }

    /// Draws an action from the policy, and takes it.
    pub fn act(&mut self, prediction: Prediction, version: u64) -> Experience {
        let most = prediction.logits.into_iter().fold(f32::MIN, f32::max);
        let odds = prediction.logits.map(|it| (it - most).exp());
        let mut left = self.random.random::<f32>() * odds.iter().sum::<f32>();
        let action = odds.iter().position(|it| {
            left -= it;
            left < 0.0
        });
        let (action, screen) = (action.unwrap_or(ACTIONS - 1), self.screen);
        let (scores, is_over) = self.game.step(action);
        match is_over {
            true => self.screen = Screen::new(self.game.board()),
            false => self.screen.show(self.game.board()),
        }
        Experience {
            screen,
            action,
            reward: scores.into(),
            is_over,
            version,
        }
    }
}

/// Turns consecutive steps' rewards into discounted returns. `value` is that of the state after them.
pub fn with_returns(mut steps: Vec<Experience>, mut value: f32) -> Vec<Experience> {
    for step in steps.iter_mut().rev() {
        step.reward += if step.is_over { 0.0 } else { DISCOUNT * value };
        value = step.reward;
    }
    steps
}
