//! Our Breakout against MinAtar's, move for move.

use burnmark_core::testing::{python, succeed};
use burnmark_data::breakout::Board;

/// Each game as its moves: the action, the reward, the end, and the lit cells after it. The player
/// mostly follows the ball, so that some games last long enough to clear the wall.
const PLAY: &str = "
import json, numpy
from minatar.environments.breakout import Env
random = numpy.random.RandomState(0)
lit = lambda game: numpy.flatnonzero(game.state()).tolist()
def play(care):
    game = Env()
    game.random = random
    game.reset()
    moves, is_over = [(0, False, False, lit(game))], False
    while not is_over and len(moves) < 1500:
        paddle, ball = (game.state()[:, :, at].any(0).argmax() for at in (0, 1))
        action = [0, 3, 1][numpy.sign(ball - paddle)] if random.rand() < care else random.randint(6)
        reward, is_over = game.act(action)
        moves.append((action, bool(reward), bool(is_over), lit(game)))
    return moves
print(json.dumps([play(care) for care in [0, 0.8, 0.95, 1] * 12]))
";

fn lit(board: &Board) -> Vec<usize> {
    let cells = board.cells();
    let flat = cells.as_flattened().as_flattened();
    (0..flat.len()).filter(|&it| flat[it]).collect()
}

#[test]
fn every_move_gives_minatars_screen_reward_and_end() {
    type Move = (usize, bool, bool, Vec<usize>);
    let games: Vec<Vec<Move>> =
        serde_json::from_str(&succeed(python().args(["-c", PLAY]))).unwrap();
    for (game, moves) in games.iter().enumerate() {
        let mut board = Board::new(lit(&Board::new(true)) == moves[0].3);
        assert_eq!(lit(&board), moves[0].3);
        for (at, (action, scores, is_over, screen)) in moves.iter().enumerate().skip(1) {
            let outcome = board.step(*action);
            assert_eq!(
                (outcome, &lit(&board)),
                ((*scores, *is_over), screen),
                "move {at} of game {game}"
            );
        }
    }
    let best = games
        .iter()
        .map(|moves| moves.iter().filter(|it| it.1).count())
        .max();
    assert!(best > Some(30), "no game reached a second wall: {best:?}");
}
