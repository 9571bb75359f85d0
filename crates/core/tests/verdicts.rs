use burnmark_core::{
    check::{Verdict, relative_error},
    record::{CheckStatus, Warning},
};

#[test]
fn errors_are_relative_to_the_reference_or_the_floor() {
    assert_eq!(relative_error(&[3.0, 5.0], &[3.0, 4.0], 0.0), 0.2);
    assert_eq!(relative_error(&[0.5], &[0.0], 2.0), 0.25);
    assert_eq!(relative_error(&[0.0], &[0.0], 0.0), 0.0);
}

#[test]
fn nan_and_missing_values_never_pass() {
    assert!(relative_error(&[f32::NAN], &[1.0], 1.0).is_infinite());
    assert!(relative_error(&[1.0], &[f64::NAN], 1.0).is_infinite());
    assert!(relative_error(&[1.0], &[1.0, 1.0], 1.0).is_infinite());
    assert!(!Verdict::default().passed());
}

#[test]
fn the_comparison_nearest_its_own_tolerance_decides() {
    let mut verdict = Verdict::default();
    verdict.compare("gradient", 1e-3, 1e-2);
    verdict.compare("outputs", 2e-4, 1e-4);
    verdict.compare("exact", 0.0, 0.0);
    let check = verdict.into_check("all");
    assert_eq!(
        (check.status, check.error),
        (CheckStatus::Failed, Some(2e-4))
    );
    assert!(check.compared.unwrap().contains("outputs"));
}

#[test]
fn a_gap_keeps_a_check_from_passing_and_not_from_failing() {
    let (mut verdict, mut part) = (Verdict::default(), Verdict::default());
    verdict.compare("outputs", 0.0, 1e-4);
    part.note_gap(Warning::new("no gradient", ""));
    verdict.merge(part);
    assert_eq!(
        verdict.clone().into_check("all").status,
        CheckStatus::Skipped
    );
    verdict.compare("loss", 1.0, 1e-4);
    assert_eq!(verdict.into_check("all").status, CheckStatus::Failed);
}
