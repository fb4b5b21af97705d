//! Every workload's figures, within the node's limits on series.

mod roll;
mod sheet;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use roll::Terms;
pub use sheet::METRICS;
use sheet::Sheet;
use warpgauge_wire::daemon::Bulletin;

use super::limits::{Refusal, greediest};
use crate::cli::CollectOptions;
use crate::metrics::{Labels, Output};
use crate::workloads::peer::{Peer, Tenant};

#[derive(Clone, Copy)]
pub struct Rules {
    kernels: usize,
    named_series: usize,
    /// The series that every workload has, whatever its kernels are called.
    fixed_series: usize,
    /// The least time between two outputs of a sheet, and so the time for which a zero is shown.
    review: Duration,
    linger: Duration,
}

impl Rules {
    pub fn of(options: &CollectOptions) -> Self {
        Self {
            kernels: options.agents.max_kernels.into(),
            named_series: options.agents.max_named_series as usize,
            fixed_series: 36_000,
            review: options.slow_interval,
            linger: options.workloads.linger,
        }
    }
}

pub struct Book {
    rules: Rules,
    accounts: BTreeMap<Labels, Account>,
    /// How many accounts each tenant has.
    tenants: HashMap<Tenant, usize>,
    named_series: usize,
    fixed_series: usize,
}

struct Account {
    tenant: Tenant,
    /// By the labels of the GPU or MIG instance.
    sheets: BTreeMap<Option<Labels>, Sheet>,
    named_series: usize,
    opened: Instant,
    /// Since when none of its agents has been tracing.
    finished: Option<Instant>,
}

impl Account {
    fn fixed_series(&self) -> usize {
        self.sheets.keys().map(|place| Sheet::fixed_series(place.is_some())).sum()
    }
}

impl Book {
    pub fn new(rules: Rules) -> Self {
        let (accounts, tenants) = Default::default();
        Self { rules, accounts, tenants, named_series: 0, fixed_series: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    pub fn named_series(&self) -> usize {
        self.named_series
    }

    pub fn enter(
        &mut self,
        peer: &Peer,
        place: Option<Labels>,
        bulletin: &Bulletin,
        now: Instant,
    ) -> Result<(), Refusal> {
        if !self.accounts.get(&peer.workload).is_some_and(|it| it.sheets.contains_key(&place)) {
            self.open_sheet(peer, &place, now)?;
        }
        let account = self.accounts.get_mut(&peer.workload).expect("it has a sheet");
        // While the node has series to spare, anyone may have more than a share.
        let spare = (self.rules.named_series / 2).saturating_sub(self.named_series);
        let share = share(self.rules, &self.tenants, &account.tenant);
        let room = spare.max(share.saturating_sub(account.named_series));
        let mut terms = Terms { now, room };
        let sheet = account.sheets.get_mut(&place).expect("it was opened");
        let entered = sheet.enter(bulletin, &mut terms);
        account.named_series += room - terms.room;
        self.named_series += room - terms.room;
        entered
    }

    fn open_sheet(
        &mut self,
        peer: &Peer,
        place: &Option<Labels>,
        now: Instant,
    ) -> Result<(), Refusal> {
        let series = Sheet::fixed_series(place.is_some());
        while self.fixed_series + series > self.rules.fixed_series {
            let loser = self.who_gives_way(peer, series).ok_or(Refusal::Series)?;
            self.accounts.remove(&loser);
            self.recount();
        }
        let account = self.accounts.entry(peer.workload.clone()).or_insert_with(|| {
            *self.tenants.entry(peer.tenant.clone()).or_default() += 1;
            let (tenant, sheets) = (peer.tenant.clone(), BTreeMap::new());
            Account { tenant, sheets, named_series: 0, opened: now, finished: None }
        });
        let labels = place.clone().unwrap_or_default().join(&peer.workload);
        account.sheets.insert(place.clone(), Sheet::new(labels, self.rules.kernels, now));
        self.fixed_series += series;
        Ok(())
    }

    /// A workload of the tenant who has most: the one that finished first, or else the newest.
    /// A tenant who would then have as much can only give up its own finished workloads.
    fn who_gives_way(&self, to: &Peer, wanted: usize) -> Option<Labels> {
        let holdings = || self.accounts.values().map(|it| (&it.tenant, it.fixed_series()));
        let own: usize = holdings().filter(|(of, _)| **of == to.tenant).map(|(_, held)| held).sum();
        let richer = greediest(holdings()).filter(|(_, held)| *held > own + wanted);
        let tenant = richer.map_or(&to.tenant, |(tenant, _)| tenant);
        let theirs = || {
            let all = self.accounts.iter();
            all.filter(|(workload, it)| it.tenant == *tenant && **workload != to.workload)
        };
        let finished = theirs().filter(|(_, it)| it.finished.is_some());
        let newest = || richer.and(theirs().max_by_key(|(_, it)| it.opened));
        let loser = finished.min_by_key(|(_, it)| it.finished).or_else(newest);
        loser.map(|(workload, _)| workload.clone())
    }

    fn recount(&mut self) {
        self.tenants.clear();
        for account in self.accounts.values() {
            *self.tenants.entry(account.tenant.clone()).or_default() += 1;
        }
        self.named_series = self.accounts.values().map(|account| account.named_series).sum();
        self.fixed_series = self.accounts.values().map(Account::fixed_series).sum();
    }

    /// Drops what has lingered long enough, and takes back names if the node has too many.
    pub fn tidy(&mut self, is_tracing: impl Fn(&Labels) -> bool, now: Instant) {
        let linger = self.rules.linger;
        for (workload, account) in &mut self.accounts {
            account.finished = (!is_tracing(workload)).then(|| account.finished.unwrap_or(now));
            if let Some(finished) = account.finished {
                // Nothing goes before it has been shown.
                account.sheets.retain(|_, sheet| {
                    sheet.is_outdated || now - finished.max(sheet.last_heard) <= linger
                });
            }
            let share = share(self.rules, &self.tenants, &account.tenant);
            let keeps = share as f64 / account.named_series as f64;
            let must_shrink = self.named_series > self.rules.named_series && keeps < 1.0;
            account.named_series = 0;
            for sheet in account.sheets.values_mut() {
                let mut has_changed = must_shrink;
                for roll in sheet.rolls() {
                    has_changed |= roll.expire(linger, now);
                    if must_shrink {
                        roll.shrink(keeps);
                    }
                    account.named_series += roll.named_series();
                }
                sheet.is_outdated |= has_changed;
            }
        }
        self.accounts.retain(|_, account| !account.sheets.is_empty());
        self.recount();
    }

    /// One output for each sheet. It stays the same one while the sheet does not change.
    pub fn outputs(&mut self, now: Instant) -> impl Iterator<Item = Arc<Output>> {
        let review = self.rules.review;
        let sheets = self.accounts.values_mut().flat_map(|account| account.sheets.values_mut());
        sheets.filter_map(move |sheet| {
            if sheet.is_outdated && sheet.output.as_ref().is_none_or(|(_, at)| now - *at >= review)
            {
                sheet.review(now);
            }
            sheet.output.as_ref().map(|(output, _)| output.clone())
        })
    }

    /// Whether some figure has yet to be shown.
    pub fn has_news(&self) -> bool {
        self.accounts.values().flat_map(|account| account.sheets.values()).any(|it| it.is_outdated)
    }
}

/// The named series that a workload can count on: equal parts for tenants, and within each.
fn share(rules: Rules, tenants: &HashMap<Tenant, usize>, tenant: &Tenant) -> usize {
    rules.named_series / tenants.len() / tenants[tenant]
}
