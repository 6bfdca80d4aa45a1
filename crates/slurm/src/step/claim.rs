//! Shares a job's cores and cards out among its steps, so that those which run side by side get different ones.
//!
//! Each step writes what it has into a file of its own, and keeps a lock on that. So a step that is killed gives
//! everything back, and the next one to look deletes its file.

use std::{
    cmp::Reverse,
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, Write},
    path::Path,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{JobFolder, shape::Shape};

/// A step that waits looks again after a pause, which doubles up to the second of these.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];

/// What a step has, until this is dropped.
pub struct Claim {
    /// A job's steps are counted from 0.
    pub number: u32,
    /// By rank.
    pub shares: Vec<Share>,
    _lock: File,
}

/// What a step has of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub rank: u32,
    pub tasks: u32,
    cores: u32,
    /// Positions among the job's cards on that node. With `None`, the step sees all of them.
    pub cards: Option<Vec<u32>>,
}

impl Claim {
    pub async fn wait_for(shape: &Shape, job: &JobFolder) -> io::Result<Self> {
        let mut pause = PAUSES[0];
        loop {
            if let Some(claim) = Self::try_to_make(shape, job)? {
                return Ok(claim);
            }
            if pause < PAUSES[1] && pause * 2 >= PAUSES[1] {
                eprintln!(
                    "srun: waiting for other steps of job {} to end; --overlap would not wait",
                    job.allocation.job
                );
            }
            tokio::time::sleep(pause).await;
            pause = PAUSES[1].min(pause * 2);
        }
    }

    fn try_to_make(shape: &Shape, job: &JobFolder) -> io::Result<Option<Self>> {
        let folder = job.path.join("steps");
        fs::create_dir_all(&folder)?;
        // One step looks at a time. The file also has the next number.
        let mut counter = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(job.path.join("next-step"))?;
        counter.lock()?;
        let taken = if shape.overlaps { Vec::new() } else { shares_of_running_steps(&folder)? };
        let Some(shares) = choose(shape, &taken, job.allocation.cores, job.allocation.gpus) else {
            return Ok(None);
        };

        let number = io::read_to_string(&counter)?.parse().unwrap_or(0_u32);
        counter.rewind()?;
        write!(counter, "{}", number + 1)?;
        let mut own = File::create(folder.join(number.to_string()))?;
        own.lock()?;
        own.write_all(&serde_json::to_vec(if shape.overlaps { &[][..] } else { &shares })?)?;
        Ok(Some(Self { number, shares, _lock: own }))
    }
}

fn shares_of_running_steps(folder: &Path) -> io::Result<Vec<Share>> {
    let mut shares = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let mut file = File::options().read(true).write(true).open(&path)?;
        match file.try_lock() {
            Ok(()) => fs::remove_file(path)?,
            Err(TryLockError::WouldBlock) => {
                let mut json = Vec::new();
                file.read_to_end(&mut json)?;
                shares.extend(serde_json::from_slice::<Vec<Share>>(&json)?);
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(shares)
}

/// Gives each part of the step the emptiest node that has room for it. Each node has `cores` and `gpus`.
fn choose(shape: &Shape, taken: &[Share], cores: u32, gpus: u32) -> Option<Vec<Share>> {
    let mut shares: Vec<Share> = Vec::new();
    for part in &shape.parts {
        let on_node = |&rank: &u32| {
            let others = || taken.iter().filter(|share| share.rank == rank);
            let free_cores = cores.saturating_sub(others().map(|share| share.cores).sum());
            let is_free = |card: &u32| {
                others().flat_map(|share| share.cards.iter().flatten()).all(|other| other != card)
            };
            let cards: Option<Vec<_>> =
                part.cards.map(|count| (0..gpus).filter(is_free).take(count as usize).collect());
            let has_room = free_cores >= part.cores
                && cards.as_ref().map(|cards| cards.len() as u32) == part.cards;
            has_room.then_some((
                free_cores,
                Share { rank, tasks: part.tasks, cores: part.cores, cards },
            ))
        };
        let unused =
            shape.candidates.iter().filter(|rank| shares.iter().all(|share| share.rank != **rank));
        let (_, share) =
            unused.filter_map(on_node).min_by_key(|(free_cores, _)| Reverse(*free_cores))?;
        shares.push(share);
    }
    shares.sort_by_key(|share| share.rank);
    Some(shares)
}
