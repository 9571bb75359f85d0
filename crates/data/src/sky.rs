//! A catalogue of sources on a plane, and the Voronoi cells of its bright ones.

use crate::{
    fingerprint::Fingerprint,
    table::{Numbers, Row, Table, column, listed},
    text::{GIB, file_name, quoted},
};
use burnmark_core::{Result, random::Seed, record, record::Warning};
use delaunator::{EMPTY, Point};
use rand::RngExt;
use std::path::Path;

const COLUMNS: [&str; 3] = ["x", "y", "intensity"];
/// Within this, every cost stays finite in f32.
const LARGEST: f64 = 1e9;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Catalogue {
    pub name: String,
    /// Each one's x, y and intensity.
    pub sources: Vec<[f64; 3]>,
    pub warning: Option<Warning>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Voronoi {
    pub sites: usize,
    /// Each source's nearest site.
    pub homes: Vec<u32>,
    /// The sites whose cells touch: the edges of their Delaunay triangulation.
    pub edges: Vec<[u32; 2]>,
}

impl Catalogue {
    pub fn load(path: &Path) -> Result<Self> {
        let path = &crate::packed::single_file(&crate::local_path(path)?)?;
        let mut table = Table::open(path, GIB)?;
        let (header, places) = table.begin_below(|header| {
            let missing = |name| {
                format!(
                    "there is no column {name} among {}; name the columns x, y and intensity",
                    listed(header)
                )
            };
            COLUMNS
                .iter()
                .map(|name| column(header, name).ok_or_else(|| missing(name)))
                .collect::<Result<Vec<_>, _>>()
        })?;
        let (mut row, mut numbers, mut sources) = (Row::default(), Numbers::default(), Vec::new());
        while table.read_within(&mut row, &header)? {
            let mut source = [0.0; 3];
            for ((value, &at), (name, least)) in source
                .iter_mut()
                .zip(&places)
                .zip(COLUMNS.iter().zip([-LARGEST, -LARGEST, 0.0]))
            {
                let fault = || {
                    table.error(row.number, format!("its {name} is {}; give a number from {least} to {LARGEST}, or remove the row", quoted(row.get(at))))
                };
                *value = numbers
                    .read(&row, at)
                    .filter(|it| (least..=LARGEST).contains(it))
                    .ok_or_else(fault)?;
            }
            sources.push(source);
        }
        numbers
            .conclude()
            .map_err(|(line, cause)| table.error(line, cause))?;
        Ok(Self {
            name: file_name(path),
            sources,
            warning: table.warning(),
        })
    }

    /// Evenly spread over a square, with many faint sources and few bright ones. A fifth are above 2.
    pub fn synthetic(count: usize, seed: Seed) -> Self {
        let mut random = seed.generator();
        let source = |_| {
            let [x, y, rank] = [(); 3].map(|()| random.random::<f64>());
            [
                100.0 * x,
                100.0 * y,
                2.0 * (5.0 * (1.0 - rank)).powf(-2.0 / 3.0),
            ]
        };
        Self {
            name: record::Data::SYNTHETIC.into(),
            sources: (0..count).map(source).collect(),
            warning: None,
        }
    }

    pub fn fingerprint(&self) -> String {
        let mut fingerprint = Fingerprint::new();
        (self.sources.as_flattened().iter()).for_each(|value| fingerprint.number(value.to_bits()));
        fingerprint.finish()
    }

    /// The sites are the sources above `threshold`; those at one place count once. `None` with fewer than two.
    pub fn voronoi(&self, threshold: f64) -> Option<Voronoi> {
        let mut sites = Vec::from_iter(
            self.sources
                .iter()
                .filter(|it| it[2] > threshold)
                .map(|&[x, y, _]| Point { x: x + 0.0, y }),
        );
        sites.sort_by(|one, other| one.x.total_cmp(&other.x).then(one.y.total_cmp(&other.y)));
        sites.dedup();
        let mesh = delaunator::triangulate(&sites);
        let own = (0..mesh.triangles.len())
            .filter(|&it| mesh.halfedges[it] == EMPTY || mesh.halfedges[it] < it);
        let mut edges = Vec::from_iter(
            own.map(|it| [it, delaunator::next_halfedge(it)].map(|end| mesh.triangles[end])),
        );
        if edges.is_empty() {
            // Sites in a line have no triangles.
            edges.extend((1..sites.len()).map(|it| [it - 1, it]));
        }
        let mut neighbours = vec![Vec::new(); sites.len()];
        for &[one, other] in &edges {
            neighbours[one].push(other);
            neighbours[other].push(one);
        }
        // The triangulation leaves out a site that rounding cannot tell from another.
        let kept = Vec::from_iter((0..sites.len()).filter(|&it| !neighbours[it].is_empty()));
        let number = |site: usize| kept.partition_point(|&it| it < site) as u32;
        let mut site = *kept.first()?;
        // On a Delaunay graph, stepping to the nearest neighbour ends at the nearest site.
        let home = |&[x, y, _]: &[f64; 3]| loop {
            let distance = |site: usize| (sites[site].x - x).powi(2) + (sites[site].y - y).powi(2);
            match neighbours[site]
                .iter()
                .copied()
                .min_by(|&one, &other| distance(one).total_cmp(&distance(other)))
            {
                Some(nearer) if distance(nearer) < distance(site) => site = nearer,
                _ => break number(site),
            }
        };
        let homes = self.sources.iter().map(home).collect();
        Some(Voronoi {
            sites: kept.len(),
            homes,
            edges: edges.into_iter().map(|it| it.map(number)).collect(),
        })
    }
}
