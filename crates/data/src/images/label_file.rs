//! The classes of a flat validation folder, from a file such as ImageNet's `LOC_val_solution.csv`
//! or Tiny ImageNet's `val_annotations.txt`. A row has an image's name beside its class.

use super::{classes::composed, entries::entries, folder::Classes, splits::kind_of};
use crate::{
    table::{self, Quotes, Row, Separator, Table},
    text::{GIB, file_name, quoted},
};
use burnmark_core::{Error, Result};
use std::{collections::HashMap, path::Path};

/// Kaggle's download of ImageNet has it four folders above `val`.
const IMAGENET: &str = "LOC_val_solution.csv";

/// The `images` of `split` by class, if a file in it or beside it gives that.
pub(super) fn sort(
    split: &Path,
    images: &[Box<Path>],
    training: &Classes,
) -> Result<Option<Classes>> {
    let absolute = std::path::absolute(split).map_err(|cause| Error::input(split, cause))?;
    let mut files = Vec::from_iter(absolute.ancestors().take(5).map(|it| it.join(IMAGENET)));
    for (folder, above) in absolute.ancestors().zip([false, true]) {
        let (_, beside) = entries(folder).unwrap_or_default();
        files.extend(beside.into_iter().filter(|file| {
            let is_table = file
                .extension()
                .is_some_and(|it| it == "csv" || it == "tsv" || it == "txt");
            is_table && (!above || kind_of(file) == kind_of(split))
        }));
    }
    let mut places = HashMap::new();
    for (place, image) in images.iter().enumerate() {
        places.insert(file_name(&image.with_extension("")), place);
        places.insert(file_name(image), place);
    }
    for file in files {
        // Most of these files are something else, and a split that stays unread is reported.
        let Ok(table) = Table::open(&file, GIB) else {
            continue;
        };
        let labels = read(table, &places, training)?;
        if !labels
            .values()
            .any(|it| training.is_empty() || training.contains_key(it))
        {
            continue;
        }
        let mut classes = Classes::new();
        for (place, image) in images.iter().enumerate() {
            let Some(label) = labels.get(&place) else {
                let name = quoted(&file_name(image));
                let cause = format!("it gives no class for {name}; add one, or remove the image");
                return Err(Error::input(&file, cause));
            };
            classes
                .entry(label.clone())
                .or_default()
                .push(image.clone());
        }
        return Ok(Some(classes));
    }
    Ok(None)
}

/// The class at each of the `places` that the table names.
fn read(
    mut table: Table,
    places: &HashMap<String, usize>,
    training: &Classes,
) -> Result<HashMap<usize, String>> {
    let (mut row, mut labels) = (Row::default(), HashMap::new());
    let head = table.head(Separator::ALL.map(|separator| (separator, Quotes::Doubled)));
    let place_of = |cell: &str| places.get(&file_name(Path::new(cell))).copied();
    let mut rows = head.iter().filter(|row| row.len() > 1);
    let with_image = |row| Some((row, Row::iter(row).position(|it| place_of(it).is_some())?));
    // The first rows may all be about images that are not here.
    let found = rows.clone().find_map(with_image);
    let Some((first, images)) = found.or(rows.next().map(|row| (row, 0))) else {
        return Ok(labels);
    };
    let classes = match images + 1 < first.len() {
        true => images + 1,
        false => images - 1,
    };
    table.begin(first, false);
    while table.read(&mut row)? {
        let Some(place) = place_of(row.get(images)) else {
            continue;
        };
        // ImageNet's class is followed by the corners of a box.
        let cell = composed(row.get(classes).into());
        let words = Vec::from_iter(cell.split(' '));
        let has_box = words.get(4).is_some_and(|it| table::number(it).is_some());
        let class = if has_box { words[0] } else { &cell };
        // A number that names no folder counts classes in an order that is not known.
        if !training.contains_key(class) && (class.is_empty() || table::number(class).is_some()) {
            continue;
        }
        if labels
            .insert(place, class.to_owned())
            .is_some_and(|before| before != class)
        {
            let image = quoted(row.get(images));
            let cause = format!("{image} is given a second class; keep one");
            return Err(table.error(row.number, cause));
        }
    }
    Ok(labels)
}
