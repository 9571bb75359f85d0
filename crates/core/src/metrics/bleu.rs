//! Corpus BLEU (Papineni et al. 2002) with sacreBLEU's defaults: one reference, mteval-v13a's
//! tokens, case kept, and exponential smoothing.

use std::collections::HashMap;

const ORDERS: usize = 4;

/// From 0 to 100, for pairs of a translation and its reference.
pub fn bleu<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> f64 {
    let (mut matched, mut offered, mut wanted) = ([0; ORDERS], [0; ORDERS], 0);
    for pair in pairs {
        let [own, reference] = <[_; 2]>::from(pair).map(tokens);
        wanted += reference.len();
        for order in 0..ORDERS {
            let mut left = HashMap::<_, u64>::new();
            for gram in reference.windows(order + 1) {
                *left.entry(gram).or_default() += 1;
            }
            for gram in own.windows(order + 1) {
                offered[order] += 1;
                if let Some(count @ 1..) = left.get_mut(gram) {
                    (*count, matched[order]) = (*count - 1, matched[order] + 1);
                }
            }
        }
    }
    if matched[0] == 0 || offered[ORDERS - 1] == 0 {
        return 0.0;
    }
    let mut stand_in = 1.0;
    let log_precision = |(matched, offered): (u64, u64)| {
        stand_in /= if matched == 0 { 2.0 } else { 1.0 };
        (f64::max(matched as f64, stand_in) / offered as f64).ln()
    };
    let logs: f64 = matched.into_iter().zip(offered).map(log_precision).sum();
    let brevity = f64::min(0.0, 1.0 - wanted as f64 / offered[0] as f64);
    100.0 * (brevity + logs / ORDERS as f64).exp()
}

fn tokens(text: &str) -> Vec<String> {
    let entities = [
        ("<skipped>", ""),
        ("&quot;", "\""),
        ("&amp;", "&"),
        ("&lt;", "<"),
        ("&gt;", ">"),
    ];
    let text = (entities.iter()).fold(format!(" {text} "), |text, (from, to)| {
        text.replace(from, to)
    });
    let padded = |c: char| match c.is_ascii_punctuation() && !"',-.".contains(c) {
        true => vec![' ', c, ' '],
        false => vec![c],
    };
    let text = Vec::from_iter(text.chars().flat_map(padded));
    // Stops and commas stay inside numbers, and hyphens everywhere but after a digit.
    let (is_stop, is_digit) = (|c| c == '.' || c == ',', |c: char| c.is_ascii_digit());
    let text = parted(&text, |a, b| {
        (!is_digit(a) && is_stop(b)).then_some([a, ' ', b, ' '])
    });
    let text = parted(&text, |a, b| {
        (is_stop(a) && !is_digit(b)).then_some([' ', a, ' ', b])
    });
    let text = parted(&text, |a, b| {
        (is_digit(a) && b == '-').then_some([a, ' ', b, ' '])
    });
    let words = text
        .split(|c| c.is_whitespace())
        .filter(|it| !it.is_empty());
    words.map(String::from_iter).collect()
}

/// Replaces pairs of characters from left to right, without overlap.
fn parted(mut text: &[char], replacement: impl Fn(char, char) -> Option<[char; 4]>) -> Vec<char> {
    let mut result = Vec::new();
    while let Some((&first, rest)) = text.split_first() {
        let found = rest.first().and_then(|&second| replacement(first, second));
        result.extend(found.as_ref().map_or(&text[..1], |it| &it[..]));
        text = &rest[usize::from(found.is_some())..];
    }
    result
}
