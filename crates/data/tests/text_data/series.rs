use crate::folder_of;
use burnmark_core::Result;
use burnmark_data::series::{Columns, Panel};

fn load(text: &str, change: impl FnOnce(&mut Columns)) -> Result<Panel> {
    let (folder, mut columns) = (folder_of(&[("load.csv", text)]), Columns::default());
    change(&mut columns);
    Panel::load(&folder.path().join("load.csv"), &columns)
}

fn hours(rows: &[(u32, &str)]) -> String {
    let rows = rows
        .iter()
        .map(|(hour, value)| format!("2020-03-29 {hour:02}:00:00,{value}\n"));
    format!("date,load\n{}", String::from_iter(rows))
}

#[test]
fn a_table_saved_another_way_gives_the_same_series() {
    let clean = load(&hours(&[(0, "1.5"), (1, "2"), (2, "-3")]), |_| ()).unwrap();
    assert_eq!(
        (&clean.groups[0].columns, clean.time(2)),
        (&vec![vec![1.5, 2.0, -3.0]], "2020-03-29 02:00:00".into())
    );
    for text in [
        "Export\r\n\r\nDate;Load\r\n29.03.2020 00:00;1,5\r\n29.03.2020 01:00;2\r\n29.03.2020 02:00;-3\r\n",
        ",load,timestamp\n0,-3,2020-03-29T04:00:00+02:00\n1,2,2020-03-29T03:00:00+02:00\n2,1.5,2020-03-29T01:00:00+01:00\n",
    ] {
        assert_eq!(
            load(text, |_| ()).unwrap().fingerprint(),
            clean.fingerprint(),
            "{text}"
        );
    }
}

#[test]
fn gaps_repeats_and_missing_values_are_named_or_left_as_holes() {
    let start = [(0, "1"), (1, "1"), (2, "1")];
    for (rest, phrase, holes) in [
        (
            [(5, "1"), (6, "1")],
            "line 5: a gap of 2 steps from 2020-03-29 03:00:00",
            vec![3, 4],
        ),
        (
            [(2, "7"), (3, "1")],
            "line 5: the time 2020-03-29 02:00:00 is repeated from line 4",
            vec![2],
        ),
        (
            [(3, "NA"), (4, "1")],
            "line 5: the value of \"load\" is missing",
            vec![3],
        ),
    ] {
        let text = hours(&[&start[..], &rest].concat());
        let message = load(&text, |_| ()).unwrap_err().message;
        assert!(
            message.contains(phrase) && message.contains("--skip-bad"),
            "{message}"
        );
        let panel = load(&text, |it| it.skip_bad = true).unwrap();
        let found = (0..panel.steps).filter(|&step| panel.groups[0].columns[0][step].is_nan());
        assert_eq!(
            (Vec::from_iter(found), panel.holes, panel.warnings.len()),
            (holes, 1, 1)
        );
    }
}

#[test]
fn static_columns_tell_series_apart() {
    let text = "shop,t,price,sold\nb,1,9,10\na,1,8,20\nb,2,7,30\na,2,6,40\n";
    assert!(
        load(text, |it| it.targets = vec!["sold".into()])
            .unwrap_err()
            .message
            .contains("--static")
    );
    let panel = load(text, |it| {
        (it.statics, it.known) = (vec!["Shop".into()], vec!["price".into()])
    })
    .unwrap();
    assert_eq!(
        (&panel.targets[..], &panel.categories[0][..]),
        (&["sold".to_owned()][..], &["a", "b"].map(String::from)[..])
    );
    assert_eq!(panel.groups[0].columns, [[20.0, 40.0], [8.0, 6.0]]);
}

#[test]
fn what_cannot_be_read_for_certain_is_refused() {
    for (text, phrase) in [
        ("t,x\n1,\"1,234\"\n2,987\n", "decimals or thousands"),
        (
            "t,x\n1,1\n2,1\n3,1\n3.5,1\n",
            "line 5: its time lies between",
        ),
        ("t,x\n1,1\n2,1\n3,1\n1e15,1\n", "mistyped time"),
        ("t,x\n1,1\n2,1,5\n", "line 3: it has 3 cells"),
        ("when,x\n1,1\n", "--time-column"),
        ("t,x\n", "no series"),
    ] {
        let message = load(text, |_| ()).unwrap_err().message;
        assert!(message.contains(phrase), "{message}");
    }
}
