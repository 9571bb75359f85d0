//! How the ranks on one host share its devices and cores.

use super::meetings::Ranks;
use burnmark_core::{Result, host, record::Warning};

pub(crate) struct Placement {
    /// Among the ranks on this host.
    pub local_index: usize,
    local_count: usize,
    /// The ranks that may run on the same cores as this one, itself included.
    sharers: usize,
    is_one_of_several: bool,
}

impl Placement {
    pub fn find(ranks: &Ranks) -> Result<Self> {
        let own = (host::name(), host::allowed_cores());
        let all = ranks.gather(&own)?;
        let neighbours =
            |ranks: &[(String, String)]| ranks.iter().filter(|it| it.0 == own.0).count();
        Ok(Self {
            local_index: neighbours(&all[..ranks.index]),
            local_count: neighbours(&all),
            sharers: all.iter().filter(|&other| *other == own).count(),
            is_one_of_several: ranks.are_several(),
        })
    }

    /// This rank's share of the cores that it may use.
    pub fn threads(&self) -> usize {
        (host::cores() / self.sharers).max(1)
    }

    /// What keeps ranks with `threads` each, on a host with that many `gpus`, from their best.
    pub fn warnings(&self, threads: usize, gpus: Option<usize>) -> Vec<Warning> {
        if !self.is_one_of_several {
            return Vec::new();
        }
        // SAFETY: `sysconf` only reads a setting.
        let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize;
        let (cores, local) = (host::cores(), self.local_count);
        let conditions = [
            (
                self.sharers < local && cores * local < online,
                format!("each rank is bound to {cores} of this host's {online} cores"),
                "start it with mpirun --bind-to none",
            ),
            (
                threads * self.sharers > cores,
                format!("{} threads share {cores} cores", threads * self.sharers),
                "use fewer ranks or --threads",
            ),
            (
                gpus.is_some_and(|gpus| gpus < local),
                format!("{local} ranks on this host share fewer devices"),
                "start one rank for each device",
            ),
        ];
        let met = conditions.into_iter().filter(|condition| condition.0);
        met.map(|(_, message, remedy)| Warning::new(message, remedy))
            .collect()
    }
}
