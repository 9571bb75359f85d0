//! Worker threads that turn lists of example indices into batches, a bounded way ahead.
//!
//! The unit of work is one image, so all workers serve the batch that is wanted next.

use super::{
    ImageSet, Preprocessing, Rgb, View,
    pending::{Part, Pending},
    transform::Transformer,
};
use burnmark_core::{Error, ErrorKind, Result, logs::timeline};
use crossbeam_channel::{Receiver, Sender, unbounded};
use std::{
    collections::VecDeque,
    mem::MaybeUninit,
    ops::AddAssign,
    panic::{AssertUnwindSafe, catch_unwind},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const MAX_WORKERS: usize = 1024;
/// The loader runs ahead until it has this many batches in hand, and this many images a worker.
const BATCHES_AHEAD: usize = 2;
const IMAGES_AHEAD: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct LoaderOptions {
    pub preprocessing: Preprocessing,
    pub view: View,
    pub workers: usize,
    /// Passes over bad images, which the set counts. An augmented batch keeps its size, with the
    /// next readable image standing in; a centre batch gets shorter, and is left out if empty.
    pub skip_bad: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ImageBatch {
    /// `[images, size, size, 3]`, normalised.
    pub pixels: Vec<f32>,
    pub labels: Vec<u32>,
    /// The index of each image in its set.
    pub examples: Vec<usize>,
    pub cost: Cost,
}

/// The workers' time in each stage, summed over images.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub read: Duration,
    pub decode: Duration,
    pub transform: Duration,
    /// The size of the files read.
    pub bytes: u64,
}

impl Cost {
    /// The stages by name, as a trace shows them.
    pub fn stages(&self) -> [(&'static str, Duration); 3] {
        [
            ("read", self.read),
            ("decode", self.decode),
            ("transform", self.transform),
        ]
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.decode += other.decode;
        self.transform += other.transform;
        self.bytes += other.bytes;
    }
}

/// Yields batches in the order asked for, the same at any number of workers.
pub struct Loader {
    set: ImageSet,
    options: LoaderOptions,
    plan: Box<dyn Iterator<Item = (View, Vec<usize>)> + Send>,
    ahead: VecDeque<Ahead>,
    /// `None` once the workers are to stop.
    tasks: Option<Sender<Task>>,
    unstarted: Receiver<Task>,
    workers: Vec<JoinHandle<()>>,
}

/// A batch that the workers have been given.
struct Ahead {
    images: usize,
    pixels: Pending,
    finished: Receiver<Outcome>,
}

struct Task {
    position: usize,
    example: usize,
    view: View,
    part: Part,
    finished: Sender<Outcome>,
}

/// Sent once a task's part is wholly written and dropped.
#[derive(Default)]
struct Outcome {
    position: usize,
    /// The example whose pixels were written. Without one they are zeros.
    loaded: Option<usize>,
    bad: Vec<(usize, Error)>,
    cost: Cost,
}

impl Loader {
    /// Starts on `batches`, each a list of indices into `set`.
    pub fn start(
        set: &ImageSet,
        batches: impl IntoIterator<Item = Vec<usize>, IntoIter: Send + 'static>,
        options: LoaderOptions,
    ) -> Result<Self> {
        let plan = batches.into_iter().map(move |batch| (options.view, batch));
        Self::start_with_views(set, plan, options)
    }

    /// Like [`Self::start`], with a view for each batch, so that one loader can span epochs.
    pub fn start_with_views(
        set: &ImageSet,
        plan: impl Iterator<Item = (View, Vec<usize>)> + Send + 'static,
        options: LoaderOptions,
    ) -> Result<Self> {
        options.preprocessing.validate()?;
        if !(1..=MAX_WORKERS).contains(&options.workers) {
            return Err(Error::usage(format!(
                "--workers is {}; give it a value from 1 to {MAX_WORKERS}",
                options.workers
            )));
        }
        let (tasks, unstarted) = unbounded();
        let mut loader = Self {
            set: set.clone(),
            options,
            plan: Box::new(plan.fuse()),
            ahead: VecDeque::new(),
            tasks: Some(tasks),
            unstarted,
            workers: Vec::new(),
        };
        for number in 0..options.workers {
            let (worker, tasks) = (Worker::new(set, &options), loader.unstarted.clone());
            let thread = thread::Builder::new().name(format!("loader {number}"));
            let started = thread.spawn(move || worker.serve(&tasks));
            loader.workers.push(started.map_err(|cause| {
                Error::usage(format!("cannot start a thread: {cause}; lower --workers"))
            })?);
        }
        loader.run_ahead()?;
        Ok(loader)
    }

    fn run_ahead(&mut self) -> Result<()> {
        let wanted_images = IMAGES_AHEAD * self.options.workers;
        while (self.ahead.len() < BATCHES_AHEAD
            || self.ahead.iter().map(|batch| batch.images).sum::<usize>() < wanted_images)
            && let Some(tasks) = &self.tasks
            && let Some((view, examples)) = self.plan.next()
        {
            let images = examples.len();
            let (pixels, parts) = Pending::new(images, self.options.preprocessing.values())?;
            let (report, finished) = unbounded();
            for (position, (example, part)) in examples.into_iter().zip(parts).enumerate() {
                let task = Task {
                    position,
                    example,
                    view,
                    part,
                    finished: report.clone(),
                };
                tasks.send(task).expect("the loader holds a receiver");
            }
            self.ahead.push_back(Ahead {
                images,
                pixels,
                finished,
            });
        }
        Ok(())
    }

    /// Waits for a batch. Bad images are counted here, so that the count ignores running ahead.
    fn collect(&mut self, ahead: Ahead) -> Result<ImageBatch> {
        let mut outcomes: Vec<Outcome> = ahead.finished.iter().take(ahead.images).collect();
        if outcomes.len() < ahead.images {
            return Err(Error::internal("an image loader's thread stopped"));
        }
        outcomes.sort_unstable_by_key(|outcome| outcome.position);
        let mut batch = ImageBatch {
            // SAFETY: each part has sent its outcome, which it does only once wholly written.
            pixels: unsafe { ahead.pixels.finish() },
            ..ImageBatch::default()
        };
        let values = self.options.preprocessing.values();
        for outcome in outcomes {
            batch.cost += outcome.cost;
            for (example, mut error) in outcome.bad {
                if error.kind != ErrorKind::Input {
                    return Err(error);
                }
                if !self.options.skip_bad {
                    error.message += "; replace or remove it, or pass over it with --skip-bad";
                    return Err(error);
                }
                self.set.skip(example, error)?;
            }
            if let Some(example) = outcome.loaded {
                let (from, to) = (outcome.position * values, batch.labels.len() * values);
                if from != to {
                    batch.pixels.copy_within(from..from + values, to);
                }
                batch.labels.push(self.set.label(example));
                batch.examples.push(example);
            }
        }
        batch.pixels.truncate(batch.labels.len() * values);
        self.run_ahead()?;
        Ok(batch)
    }
}

impl Iterator for Loader {
    type Item = Result<ImageBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let ahead = self.ahead.pop_front()?;
            match self.collect(ahead) {
                Ok(batch) if batch.labels.is_empty() => {}
                Ok(batch) => return Some(Ok(batch)),
                Err(error) => {
                    self.ahead.clear();
                    return Some(Err(error));
                }
            }
        }
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.tasks = None;
        self.unstarted.try_iter().for_each(drop);
        for worker in self.workers.drain(..) {
            worker.join().ok();
        }
    }
}

/// One thread's buffers, which hold one image at a time.
struct Worker {
    set: ImageSet,
    options: LoaderOptions,
    file: Vec<u8>,
    image: Rgb,
    transformer: Transformer,
}

impl Worker {
    fn new(set: &ImageSet, options: &LoaderOptions) -> Self {
        Self {
            set: set.clone(),
            options: *options,
            file: Vec::new(),
            image: Rgb::default(),
            transformer: Transformer::new(options.preprocessing),
        }
    }

    fn serve(mut self, tasks: &Receiver<Task>) {
        for mut task in tasks {
            let outcome = self.perform(&mut task);
            drop(task.part);
            // Nobody listens if the batch was abandoned.
            task.finished.send(outcome).ok();
        }
    }

    fn perform(&mut self, task: &mut Task) -> Outcome {
        let mut outcome = Outcome {
            position: task.position,
            ..Outcome::default()
        };
        let examples = self.set.len();
        let stand_ins = self.options.skip_bad && task.view != View::Centre;
        let others = (task.example + 1..examples).chain(0..task.example);
        for example in [task.example]
            .into_iter()
            .chain(others.take_while(|_| stand_ins))
        {
            let load = AssertUnwindSafe(|| self.load(example, task, &mut outcome.cost));
            let loaded = catch_unwind(load).unwrap_or_else(|_| {
                let path = self.set.path(example);
                Err(Error::input(&path, "the decoder failed on it"))
            });
            match loaded {
                Ok(()) => {
                    outcome.loaded = Some(example);
                    return outcome;
                }
                Err(error) => outcome.bad.push((example, error)),
            }
        }
        task.part.values().fill(MaybeUninit::new(0.0));
        outcome
    }

    fn load(&mut self, example: usize, task: &mut Task, cost: &mut Cost) -> Result<()> {
        let Self { set, image, .. } = self;
        let file = timed("read", &mut cost.read, || set.read(example, &mut self.file))?;
        cost.bytes += file.len() as u64;
        timed("decode", &mut cost.decode, || image.decode(file))
            .map_err(|cause| Error::input(&set.path(example), cause))?;
        timed("transform", &mut cost.transform, || {
            let preprocessing = &self.options.preprocessing;
            let place = preprocessing.place_in(
                self.set.framing,
                task.view,
                task.example,
                [image.width, image.height],
            );
            self.transformer.transform(image, place, task.part.values());
        });
        Ok(())
    }
}

fn timed<T>(stage: &str, total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    let end = Instant::now();
    *total += end - start;
    timeline::background(stage, start, end);
    result
}
