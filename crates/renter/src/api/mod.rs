//! Turns messages into inputs of the ledger, or into queries.

mod joining;
mod providers;

use std::{
    fs::File,
    io,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use accelbus_bus::now;
use accelbus_protocol::{
    Caller, Error, ErrorCode, ProjectName,
    api::{
        inventory::{ByName, Page, ProjectDeletion},
        renter::*,
        tracker::{Evacuate, UsageKey, UsageRequest},
    },
    event::{SnapshotPage, SnapshotRequest},
    limits,
    money::MicroDollars,
    rental::{Budget, Rental, RentalEnd, RentalState},
};
use accelbus_service::Server;
use accelbus_store::{Database, outbox::Outbox, unavailable};

use crate::{
    Renter, db,
    ledger::{Input, RentalUpdate},
    plan::advice::advise,
    spending,
};

pub struct Api {
    renter: Arc<Renter>,
    database: Database,
    outbox: Outbox,
    /// Opened at the start, so that an upgrade does not change it under a machine that is reading it.
    executable: io::Result<File>,
}

impl Api {
    pub fn new(renter: Arc<Renter>, database: Database, outbox: Outbox) -> Self {
        Self { renter, database, outbox, executable: std::env::current_exe().and_then(File::open) }
    }

    pub async fn mount(self, server: &mut Server) -> Result<(), Error> {
        let api = &Arc::new(self);
        server.handle::<AddProvider, _, _>(api, Self::add_provider).await?;
        server.handle::<ListProviders, _, _>(api, Self::list_providers).await?;
        server.handle::<RemoveProvider, _, _>(api, Self::remove_provider).await?;
        server.handle::<SetBudget, _, _>(api, Self::set_budget).await?;
        server.handle::<ListBudgets, _, _>(api, Self::list_budgets).await?;
        server.handle::<ListRentals, _, _>(api, Self::list_rentals).await?;
        server.handle::<ReturnRental, _, _>(api, Self::return_rental).await?;
        accelbus_store::audit::mount::<Audit>(server, &api.database).await?;
        api.outbox.mount::<RenterFeed, Events>(server).await?;

        let join =
            async |api: Arc<Self>, name, Joining { claim }| api.renter.join(name, claim).await;
        server.handle::<Join, _, _>(api, join).await?;
        server.handle::<ReportFailure, _, _>(api, Self::report_failure).await?;
        server.handle::<FetchAgent, _, _>(api, Self::fetch_agent).await?;
        server.handle::<FetchUpgrade, _, _>(api, Self::fetch_upgrade).await?;

        server.handle::<LiveOffers, _, _>(api, Self::live_offers).await?;
        server.handle::<Advise, _, _>(api, Self::advise).await?;
        server.handle::<DeleteProjectBudget, _, _>(api, Self::delete_budget).await?;
        server.handle::<Spending, _, _>(api, Self::spending).await?;
        server.handle::<Snapshot, _, _>(api, Self::snapshot).await
    }

    async fn apply_for(&self, caller: Caller, input: Input) -> Result<(), Error> {
        self.renter.apply(Input::By(caller, input.into())).await
    }

    async fn set_budget(self: Arc<Self>, caller: Caller, new: NewBudget) -> Result<Budget, Error> {
        let project = new.project.clone();
        self.apply_for(caller, Input::SetBudget(new)).await?;
        self.renter
            .ledger()
            .budget(&project, now())
            .ok_or_else(|| Error::internal("the budget is gone"))
    }

    async fn delete_budget(
        self: Arc<Self>,
        (): (),
        ProjectDeletion { project, by }: ProjectDeletion,
    ) -> Result<bool, Error> {
        let had_one = self.renter.ledger().budgets.contains_key(&project);
        self.apply_for(by, Input::DeleteBudget(project)).await?;
        Ok(had_one)
    }

    async fn list_budgets(
        self: Arc<Self>,
        caller: Caller,
        page: Page<ProjectName>,
    ) -> Result<BudgetPage, Error> {
        let ledger = self.renter.ledger();
        let projects = ledger.budgets.range((page.marker.map_or(Unbounded, Excluded), Unbounded));
        let seen = projects.map(|(project, _)| project).filter(|project| caller.sees(project));
        let budgets = seen.filter_map(|project| ledger.budget(project, now()));
        let (budgets, more) = limits::fill_page(budgets, limits::page_length(page.limit)?);
        Ok(BudgetPage {
            next_marker: budgets.last().filter(|_| more).map(|it| it.project.clone()),
            budgets,
        })
    }

    async fn list_rentals(
        self: Arc<Self>,
        caller: Caller,
        request: RentalsRequest,
    ) -> Result<RentalPage, Error> {
        let length = limits::page_length(request.limit)?;
        let found = db::rentals(self.database.reader(), &caller, &request, length + 1)
            .await
            .map_err(unavailable)?;
        let (rentals, more) =
            limits::fill_page(found.iter().map(|record| record.shown(now())), length);
        Ok(RentalPage { next_marker: more.then(|| found[rentals.len() - 1].number), rentals })
    }

    async fn return_rental(
        self: Arc<Self>,
        caller: Caller,
        ReturnRequest { name, force }: ReturnRequest,
    ) -> Result<Rental, Error> {
        let ledger = self.renter.ledger();
        let record = ledger.rentals.get(&name).filter(|record| caller.sees(&record.rental.project));
        let rental =
            &record.ok_or_else(|| Error::not_found(format!("there is no rental {name}")))?.rental;
        if !caller.is_admin() && caller.user != rental.user {
            let message =
                format!("{name} is {}'s; only they or an admin may give it back", rental.user);
            return Err(Error::new(ErrorCode::Forbidden, message));
        }
        if !force && rental.state == RentalState::Ready && rental.attempts > 0 {
            self.renter.outside.bus.call::<Evacuate>(&(), &ByName { name: name.clone() }).await?;
        }
        let update =
            RentalUpdate::GiveBack(RentalEnd::Returned, format!("{} gave it back", caller.user));
        self.apply_for(caller, Input::Update(name.clone(), update)).await?;
        Ok(self.renter.ledger().rental(&name)?.shown(now()))
    }

    async fn advise(self: Arc<Self>, (): (), enquiry: Enquiry) -> Result<Advice, Error> {
        let renter = &self.renter;
        Ok(advise(&renter.ledger(), &renter.observed(), &renter.broker, &enquiry, now()))
    }

    async fn spending(
        self: Arc<Self>,
        (): (),
        request: UsageRequest,
    ) -> Result<Vec<(UsageKey, MicroDollars)>, Error> {
        let (project, since) = (request.project.clone(), request.from.and_then(spending::midnight));
        let which = RentalsRequest { project, since, ..Default::default() };
        let found =
            db::rentals(self.database.reader(), &Caller::admin(), &which, u32::MAX as usize).await;
        let now = now();
        let rentals: Vec<_> =
            found.map_err(unavailable)?.iter().map(|record| record.shown(now)).collect();
        Ok(spending::spending(&rentals, &request, now))
    }

    async fn snapshot(
        self: Arc<Self>,
        (): (),
        request: SnapshotRequest,
    ) -> Result<SnapshotPage<Rental>, Error> {
        let cursor = *self.outbox.head().borrow();
        let marker =
            request.marker.map(|marker| marker.parse()).transpose().map_err(Error::internal)?;
        let open = RentalsRequest { marker, since: Some(now()), ..Default::default() };
        let RentalPage { rentals, next_marker } = self.list_rentals(Caller::admin(), open).await?;
        Ok(SnapshotPage {
            cursor,
            records: rentals,
            next_marker: next_marker.map(|it| it.to_string()),
        })
    }
}
