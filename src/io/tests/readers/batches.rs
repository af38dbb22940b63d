use mxide_io::DataIter;

use crate::{Folder, assert_fails, epoch, numbers, open};

/// The rows are 1, 2 and so on, and their labels are their negatives.
fn counting(folder: &Folder, rows: i32, batch_size: i32, round_batch: bool) -> DataIter {
    let column = |sign: i32| (1..=rows).map(|row| format!("{}\n", sign * row)).collect::<String>();
    let attrs: &[(_, &dyn ToString)] = &[
        ("data_csv", &folder.file("data.csv", column(1))),
        ("label_csv", &folder.file("labels.csv", column(-1))),
        ("data_shape", &"(1,)"),
        ("batch_size", &batch_size),
        ("round_batch", &round_batch),
    ];
    open("CSVIter", attrs).unwrap()
}

/// Each batch's rows and its padding. Then it starts the next epoch.
fn next_epoch(iterator: &mut DataIter) -> Vec<(Vec<i32>, usize)> {
    let mut summary = Vec::new();
    for batch in epoch(iterator).unwrap() {
        let rows = numbers(&batch.data);
        assert_eq!(numbers(&batch.label), rows.iter().map(|row| -row).collect::<Vec<_>>());
        assert_eq!(*batch.index, rows.iter().map(|row| (row - 1.0).max(0.0) as u64).collect::<Vec<_>>());
        summary.push((rows.iter().map(|&row| row as i32).collect(), batch.pad));
    }
    iterator.reset().unwrap();
    summary
}

#[test]
fn without_rounding_the_last_batch_ends_in_zeros() {
    let folder = Folder::new();
    let mut rows = counting(&folder, 4, 3, false);
    for _ in 0..2 {
        assert_eq!(next_epoch(&mut rows), [(vec![1, 2, 3], 0), (vec![4, 0, 0], 2)]);
    }
}

#[test]
fn with_rounding_the_next_epoch_goes_on_after_the_rows_that_it_lent() {
    let folder = Folder::new();
    let mut rows = counting(&folder, 5, 3, true);
    assert_eq!(next_epoch(&mut rows), [(vec![1, 2, 3], 0), (vec![4, 5, 1], 1)]);
    assert_eq!(next_epoch(&mut rows), [(vec![2, 3, 4], 0), (vec![5, 1, 2], 2)]);
    assert_eq!(next_epoch(&mut rows), [(vec![3, 4, 5], 0)]);
    assert_eq!(next_epoch(&mut rows), [(vec![1, 2, 3], 0), (vec![4, 5, 1], 1)]);
}

#[test]
fn a_batch_may_hold_the_data_several_times_and_no_epoch_is_empty() {
    let folder = Folder::new();
    let mut rows = counting(&folder, 2, 6, true);
    for _ in 0..3 {
        assert_eq!(next_epoch(&mut rows), [(vec![1, 2, 1, 2, 1, 2], 4)]);
    }
}

#[test]
fn batches_that_were_prepared_but_never_given_leave_no_trace() {
    let folder = Folder::new();
    let mut rows = counting(&folder, 5, 3, true);
    assert_eq!(rows.advance(), Ok(true));
    rows.reset().unwrap();
    assert_eq!(next_epoch(&mut rows), [(vec![1, 2, 3], 0), (vec![4, 5, 1], 1)]);
}

#[test]
fn an_error_comes_after_the_good_batches_and_lasts_until_a_reset() {
    let folder = Folder::new();
    let attrs: &[(_, &dyn ToString)] = &[
        ("data_csv", &folder.file("data.csv", "1\n2\n")),
        ("label_csv", &folder.file("labels.csv", "1\n")),
        ("data_shape", &"(1,)"),
        ("batch_size", &1),
    ];
    let mut rows = open("CSVIter", attrs).unwrap();
    assert_fails(rows.current(), "no batch yet");
    for _ in 0..2 {
        assert_eq!(rows.advance(), Ok(true));
        assert_fails(rows.advance(), "has only 1 rows");
        assert_fails(rows.advance(), "has only 1 rows");
        rows.reset().unwrap();
    }
}
