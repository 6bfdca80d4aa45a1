//! The names of a job's own output files, which are written as `sbatch --output` takes them.

use super::JobId;
use crate::{array::Membership, limits::TEXT_BYTES, phrase::quoted};

/// Slurm's `%a` for a job that is in no array.
const NO_INDEX: u32 = u32::MAX - 1;

/// The values that the `%` codes of a pattern stand for.
pub struct PatternValues<'a> {
    pub id: JobId,
    pub array: Option<Membership>,
    pub name: &'a str,
    pub user: &'a str,
    pub host: &'a str,
    pub rank: u32,
    /// The number of an `srun` step and of one of its tasks, if the file is for that.
    pub task: Option<(u32, u32)>,
}

impl PatternValues<'_> {
    /// Fills in `pattern`, or says what is wrong with it.
    pub fn fill_in(&self, pattern: &str) -> Result<String, String> {
        if pattern.is_empty() || pattern.contains('\0') {
            return Err("must be a file's path".into());
        }
        let (mut filled, mut rest) = (String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            let mut letters = after.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
            let digits = &after[..after.len() - letters.as_str().len()];
            let width = digits.parse().unwrap_or(0_usize).min(10);
            let padded = |number: u64| format!("{number:0width$}");
            filled += before;
            filled += &match letters.next() {
                Some('%') => "%".into(),
                Some('j') => padded(self.id.get()),
                Some('J') => {
                    padded(self.id.get())
                        + &self.task.map_or(String::new(), |(step, _)| format!(".{step}"))
                }
                Some('A') => padded(self.array.map_or(self.id, |array| array.id).get()),
                Some('a') => padded(self.array.map_or(NO_INDEX, |array| array.index).into()),
                Some('n') => padded(self.rank.into()),
                Some('t') => padded(self.task.map_or(self.rank, |(_, task)| task).into()),
                Some('s') => self.task.map_or("batch".into(), |(step, _)| padded(step.into())),
                Some('x') => self.name.into(),
                Some('u') => self.user.into(),
                Some('N') => self.host.into(),
                other => {
                    let found =
                        quoted(&format!("%{}", other.map(String::from).unwrap_or_default()));
                    return Err(format!(
                        "has {found}; after `%` comes one of j, J, A, a, x, u, N, n, t, s and %"
                    ));
                }
            };
            rest = letters.as_str();
            if filled.len() > TEXT_BYTES {
                return Err("is too long once it is filled in".into());
            }
        }
        Ok(filled + rest)
    }
}

/// The name by which a job knows itself: its own, or else its program's. A name may hold a NUL, which
/// no variable or path can.
pub fn own_name(name: Option<&str>, command: &[String]) -> String {
    let program = command.first().and_then(|program| program.rsplit('/').next());
    name.or(program).unwrap_or_default().replace('\0', "")
}

/// Whether the jobs of an array would each get a name of their own from `pattern`.
pub fn differs_by_job(pattern: &str) -> bool {
    let name = |index| {
        let array = Membership { id: JobId::FIRST, index, count: 2, most_at_once: None };
        let id = JobId::FIRST.plus(index);
        PatternValues { id, array: Some(array), name: "", user: "", host: "", rank: 0, task: None }
            .fill_in(pattern)
    };
    name(0) != name(1)
}
