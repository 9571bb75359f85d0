//! The page, laid out by a real browser: Chromium or Chrome, from the PATH.

use crate::sandbox::{Output, Sandbox};
use serde_json::{Value, json};
use std::process::Command;

const WIDTHS: [u32; 3] = [320, 768, 1400];

/// Loads the page in a frame of each width, and writes what it finds in the title.
const PROBE: &str = r#"<script>
addEventListener('load', () => {
  const facts = [...document.querySelectorAll('iframe')].map(frame => {
    const page = frame.contentDocument;
    const all = selector => [...page.querySelectorAll(selector)];
    const box = element => element.getBoundingClientRect();
    return {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      spilling: all('.card:not(.scroll)').filter(card => card.scrollWidth > card.clientWidth).length,
      sections: all('section').map(section => section.id),
      dead_links: all('a').filter(link => !page.querySelector(link.hash)).length,
      foreign: all('script, img, link, iframe, object, [src], [onerror]').length,
      first_answer: page.querySelector('#fastest .card').innerText,
      answer_top: box(page.querySelector('#fastest .card')).top,
      bars: all('#peak .track i').map(bar => box(bar).width / box(bar.parentElement).width),
      curves: all('polyline').filter(line => line.getTotalLength() > 50).length,
      rivals: all('.rivals:first-of-type > div').map(column => [box(column).top, column.innerText]),
      text: page.body.innerText,
    };
  });
  // Escaped as JSON, so that the browser has nothing to escape as HTML.
  const escape = character => '\\u' + character.charCodeAt(0).toString(16).padStart(4, '0');
  document.title = JSON.stringify(facts).replace(/[<>&\u00a0]/g, escape);
});
</script>"#;

fn browser() -> Option<&'static str> {
    let runs = |name: &&str| Command::new(name).arg("--version").output().is_ok();
    let found = ["chromium", "chromium-browser", "google-chrome"]
        .into_iter()
        .find(runs);
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "install chromium");
        eprintln!("skipped: install chromium to test the page");
    }
    found
}

fn markup() -> String {
    let long = "w".repeat(150);
    format!("\"'></title><img src=x onerror=alert(1)>{{{{7*7}}}}{long}")
}

/// Of the varied page at each width, then of the page of markup. A browser is slow to start.
fn facts() -> Option<Vec<Value>> {
    let mut command = Command::new(browser()?);
    let (sandbox, other) = (Sandbox::new(), Sandbox::new());
    sandbox.add_varied_runs();
    other.add_runs_named(&markup());
    let mut probe = format!("<title></title>{PROBE}");
    for (name, records) in [("varied.html", &sandbox), ("markup.html", &other)] {
        let page = records.burnmark("report all --format html").expect(0, &[]);
        sandbox.write(name, page.stdout);
        probe.extend(WIDTHS.map(|w| format!("<iframe src={name} width={w} height=800></iframe>")));
    }
    sandbox.write("probe.html", probe);

    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update \
        --allow-file-access-from-files --dump-dom";
    command.args(flags.split_whitespace());
    // SAFETY: `geteuid` has no preconditions.
    if unsafe { libc::geteuid() } == 0 {
        // Chromium refuses to start its sandbox as root.
        command.arg("--no-sandbox");
    }
    command.arg(format!(
        "--user-data-dir={}",
        sandbox.path("profile").display()
    ));
    let dom = Output::of(command.arg(sandbox.path("probe.html")))
        .expect(0, &[])
        .stdout;
    let title = dom
        .split(['<', '>'])
        .skip_while(|part| *part != "title")
        .nth(1)
        .unwrap();
    Some(serde_json::from_str(title).unwrap())
}

#[track_caller]
fn assert_sound(facts: &Value) {
    for fault in ["overflow", "spilling", "dead_links", "foreign"] {
        assert_eq!(facts[fault], 0, "{fault}");
    }
}

#[test]
fn the_page_opens_with_the_answer_fits_wide_and_narrow_and_shows_markup_as_text() {
    let all = facts().unwrap_or_default();
    for (facts, width) in all.iter().zip(WIDTHS) {
        assert_sound(facts);
        let sections = json!([
            "fastest",
            "throughput",
            "latency",
            "phases",
            "operators",
            "counts",
            "batch-size",
            "learning",
            "peak",
            "checks",
            "unscored",
            "environment",
        ]);
        assert_eq!(facts["sections"], sections);
        assert!(facts["answer_top"].as_f64().unwrap() < 600.0);
        let answer = facts["first_answer"].as_str().unwrap();
        for phrase in [
            "2,700 samples/s",
            "unmeasured tuning",
            "64.0 MiB",
            "0.900×\nPyTorch",
        ] {
            assert!(answer.contains(phrase), "no {phrase:?} in {answer:?}");
        }
        let (ours, twin) = (&facts["rivals"][0], &facts["rivals"][1]);
        assert_eq!(
            ours[0] == twin[0],
            width > 320,
            "side by side, where they fit"
        );
        let operators = ours[1].as_str().unwrap();
        assert!(operators.contains("3 calls, 6.00 ms") && !operators.contains("matmul_f32"));
        // Twenty cells with a loss, six lines against batch size, and one of quality.
        assert_eq!(facts["curves"], 27);
        let bars = facts["bars"].as_array().unwrap();
        assert_eq!(bars.len(), 20);
        assert!(
            bars.iter()
                .all(|share| (share.as_f64().unwrap() - 0.25).abs() < 0.01)
        );
    }
    for facts in all.iter().skip(WIDTHS.len()) {
        assert_sound(facts);
        assert!(facts["text"].as_str().unwrap().contains(&markup()));
    }
}
