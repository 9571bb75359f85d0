//! BLEU against sacreBLEU, on seeded corpora full of what its tokens treat specially.

use burnmark_core::{
    metrics::bleu::bleu,
    testing::{python, succeed},
};

const CORPORA: &str = r#"
import json, random, sacrebleu
random.seed(0)
pieces = "a b A über 1 23 . , - ' ( ) ? &quot; &amp; &amp;lt; <skipped> „ “ / .. 1.5 3,000 4-5".split() + [" "] * 25 + ["\u00a0"]
def corpus():
    kept, longest = random.choice([0.3, 0.7, 0.95, 1]), random.choice([3, 8, 40])
    references = [random.choices(pieces, k=random.randint(0, longest)) for _ in range(random.randint(1, 6))]
    own = ["".join(it if random.random() < kept else random.choice(["", "x "]) for it in line) for line in references]
    references = ["".join(line) for line in references]
    return own, references, sacrebleu.corpus_bleu(own, [references]).score
print(json.dumps([corpus() for _ in range(500)]))
"#;

#[test]
fn it_is_sacrebleus() {
    let printed = succeed(python().args(["-c", CORPORA]));
    let corpora: Vec<(Vec<String>, Vec<String>, f64)> = serde_json::from_str(&printed).unwrap();
    assert!(
        corpora
            .iter()
            .filter(|it| it.2 > 0.0 && it.2 < 99.0)
            .count()
            > 100
    );
    for (own, references, expected) in corpora {
        let score = bleu(
            own.iter()
                .zip(&references)
                .map(|(own, reference)| (&**own, &**reference)),
        );
        assert!(
            (score - expected).abs() < 1e-6,
            "{score} for {expected}: {own:?} {references:?}"
        );
    }
}
