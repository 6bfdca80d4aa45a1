//! What the options that are honoured mean for a job.

use accelbus_protocol::{amount::Mebibytes, phrase::quoted};

use super::{
    options::ONE_TASK,
    values::{self, Cards},
    variables,
};
use crate::job::{
    Cores, Memory, Spec, parsed,
    paths::{Folder, HERE},
    variable,
};

/// Parts of the names that sites give to a host's own disk.
const DISKS: [&str; 5] = ["scratch", "tmp", "ssd", "nvme", "disk"];

#[derive(Default)]
pub struct Meaning {
    spec: Spec,
    cards: Option<Cards>,
}

impl Meaning {
    /// `remarks` takes what is honoured only in part.
    pub fn add(
        &mut self,
        name: &str,
        value: &str,
        remarks: &mut Vec<String>,
    ) -> Result<(), String> {
        let spec = &mut self.spec;
        match name {
            // No job is run again unless it asks.
            "no-requeue" => {}
            // What a template leaves where a job depends on nothing.
            "dependency" if value.is_empty() => {}
            _ if value.is_empty() => return Err("it needs a value right after the `=`".into()),
            "job-name" => spec.name = Some(value.into()),
            "gres" => value.split(',').try_for_each(|entry| self.add_gres(entry, remarks))?,
            "gpus" | "gpus-per-node" | "gpus-per-task" => self.add_cards(value, remarks)?,
            "cpus-per-task" => self.set_cores(Cores::InAll(values::count(value)?.into()))?,
            "cpus-per-gpu" => self.set_cores(Cores::PerCard(values::count(value)?.into()))?,
            "mem" => self.set_memory(Memory::InAll, value, remarks)?,
            "mem-per-cpu" => self.set_memory(Memory::PerCore, value, remarks)?,
            "mem-per-gpu" => self.set_memory(Memory::PerCard, value, remarks)?,
            "time" => spec.time_limit = values::time(value)?,
            "array" => spec.array = Some(parsed(value.trim_matches(['[', ']']))?),
            "dependency" => self.add_dependencies(value)?,
            "chdir" => spec.cwd = Some(Folder { path: value.into(), base: HERE.into() }),
            "output" => spec.stdout_file = Some(values::file_pattern(value)?),
            "error" => spec.stderr_file = Some(values::file_pattern(value)?),
            "open-mode" => match value.to_lowercase().as_str() {
                mode @ ("append" | "truncate") => spec.append_to_files = Some(mode == "append"),
                _ => return Err("write append or truncate".into()),
            },
            "input" if value == "/dev/null" || value.eq_ignore_ascii_case("none") => {}
            "input" => {
                return Err(
                    "a submitted script has no standard input; use `<` in the script".into()
                );
            }
            "nodelist" => {
                spec.hosts = values::hosts(value)?;
                if spec.hosts.len() > 1 {
                    remarks.push("the job gets one of these hosts, not all of them".into());
                }
            }
            "export" => self.export(value, remarks)?,
            "nodes" | "ntasks" | "ntasks-per-node" => {
                // Of a range of nodes, the least will do.
                let least = value.split_once('-').filter(|_| name == "nodes");
                if values::count(least.map_or(value, |(least, _)| least))? > 1 {
                    return Err(ONE_TASK.into());
                }
            }
            _ => return Err("Accelbus has nothing like it".into()),
        }
        Ok(())
    }

    /// Keeps the value of an option that the job can read back from a variable.
    pub fn remember(&mut self, name: &str, value: &str) {
        if let Some(variable) = variables::repeating(name).filter(|_| !value.is_empty()) {
            self.spec.slurm_variables.insert(variable, value.into());
        }
    }

    pub fn into_spec(self) -> Spec {
        Spec { gpu: self.cards.map(|cards| cards.shorthand()), joins_stderr: true, ..self.spec }
    }

    fn add_gres(&mut self, entry: &str, remarks: &mut Vec<String>) -> Result<(), String> {
        let entry = entry.trim_start_matches("gres/").trim_start_matches("gres:");
        let (name, rest) = entry.split_once([':', '=']).unwrap_or((entry, ""));
        match name.to_lowercase().as_str() {
            "gpu" => return self.add_cards(rest, remarks),
            "none" => {}
            lower if DISKS.iter().any(|disk| lower.contains(disk)) => {
                remarks.push(format!("{} is ignored: disk space is not reserved", quoted(name)));
            }
            _ => {
                let way_out = "ask for whole cards as gpu:N, or for others with --accelerator";
                return Err(format!("there is no resource {}; {way_out}", quoted(name)));
            }
        }
        Ok(())
    }

    /// With one task on one host, every way to count cards counts the same ones.
    fn add_cards(&mut self, text: &str, remarks: &mut Vec<String>) -> Result<(), String> {
        let mut cards = Cards::read(text)?;
        if let Some(model) = cards.model.as_ref().filter(|model| !model.is_known()) {
            remarks.push(format!("{model} is no known model; unless a host has one, give --gpu"));
        }
        if let Some(earlier) = self.cards.take() {
            cards.model = cards.model.or(earlier.model.clone());
            if earlier.count != cards.count || earlier.model.is_some() && earlier != cards {
                return Err("other cards are asked for already; ask for one type, once".into());
            }
        }
        self.cards = Some(cards);
        Ok(())
    }

    fn set_cores(&mut self, cores: Cores) -> Result<(), String> {
        match self.spec.cpus.replace(cores) {
            Some(_) => Err("give only one of --cpus-per-task and --cpus-per-gpu".into()),
            None => Ok(()),
        }
    }

    fn set_memory(
        &mut self,
        kind: fn(Mebibytes) -> Memory,
        text: &str,
        remarks: &mut Vec<String>,
    ) -> Result<(), String> {
        match values::memory(text)? {
            _ if self.spec.memory.is_some() => {
                return Err("give only one of --mem, --mem-per-cpu and --mem-per-gpu".into());
            }
            Mebibytes(0) => remarks
                .push("the job may use all of its host's memory, but none is reserved".into()),
            size => self.spec.memory = Some(kind(size)),
        }
        Ok(())
    }

    fn add_dependencies(&mut self, text: &str) -> Result<(), String> {
        let only = "a job can wait only for all of its afterok:IDS and afterany:IDS";
        if text.contains('?') {
            return Err(only.into());
        }
        for part in text.split(',') {
            let (list, ids) = match part.to_lowercase().split_once(':') {
                Some(("afterok", ids)) => (&mut self.spec.after, ids.to_owned()),
                Some(("afterany", ids)) => (&mut self.spec.after_any, ids.to_owned()),
                // Slurm's oldest form, a bare id.
                None if part.parse::<u64>().is_ok() => (&mut self.spec.after_any, part.into()),
                _ => return Err(only.into()),
            };
            for id in ids.split(':') {
                if id.contains('_') {
                    return Err("each job of an array has an id of its own; name that".into());
                }
                list.push(parsed(id)?);
            }
        }
        Ok(())
    }

    /// Unless the list has `ALL`, the job gets only what the list names.
    fn export(&mut self, text: &str, remarks: &mut Vec<String>) -> Result<(), String> {
        let mut has_all = false;
        for item in split_outside_quotes(text) {
            let name = item.split('=').next().unwrap_or_default();
            match item.to_uppercase().as_str() {
                "ALL" => has_all = true,
                "NONE" | "NIL" | "" => {}
                _ if !variable::is_name(name) => {
                    return Err("write ALL, NONE, NAME or NAME=VALUE, joined by commas".into());
                }
                _ => match variable::named(&item) {
                    Ok(variable) => self.spec.env.extend([variable]),
                    Err(_) => remarks.push(format!("{name} is not set here, so it is left out")),
                },
            }
        }
        self.spec.clean_env = Some(!has_all);
        Ok(())
    }
}

/// A value that holds commas is quoted a second time: `--export="A='1,2',B=3"`.
fn split_outside_quotes(text: &str) -> Vec<String> {
    let (mut items, mut item, mut quote) = (Vec::new(), String::new(), None);
    for c in text.chars() {
        match (c, quote) {
            (_, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) if item.ends_with('=') => quote = Some(c),
            (',', None) => items.push(std::mem::take(&mut item)),
            _ => item.push(c),
        }
    }
    items.push(item);
    items
}
