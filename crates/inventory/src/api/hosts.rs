//! Hosts, and what their agents report.

use std::sync::Arc;

use accelbus_bus::credentials::Role;
use accelbus_protocol::{Caller, Error, HostName, api::inventory::*, hardware::Host, item::Key};

use super::{Api, ticket};
use crate::state::{Command, Output, check_report};

impl Api {
    pub(super) async fn add_host(
        self: Arc<Self>,
        caller: Caller,
        new: NewHost,
    ) -> Result<Enrolled<Host>, Error> {
        let ticket = ticket::<AddHost>(&caller, new.request_id.as_ref(), &new)?;
        let mut keys = self.keys.lock().await;
        if new.replace {
            if new.name.is_reserved_for_rentals() {
                return Err(Error::field("replace", "cannot be used for a rented machine"));
            }
            self.read::<Host>(Key::Host(new.name.clone())).await?;
            self.revoke(&mut keys, &Role::Agent(new.name.clone())).await?;
            self.write::<Host>(&caller, Command::ForgetHostKey(new.name.clone()), None).await?;
        }
        let creds = keys.issue(&Role::Agent(new.name.clone()))?;
        Ok(Enrolled {
            record: self.write(&caller, Command::AddHost(new.name), ticket).await?,
            creds,
        })
    }

    pub(super) async fn get_host(
        self: Arc<Self>,
        _: Caller,
        ByName { name }: ByName<HostName>,
    ) -> Result<Host, Error> {
        self.read(Key::Host(name)).await
    }

    pub(super) async fn list_hosts(
        self: Arc<Self>,
        _: Caller,
        page: Page<HostName>,
    ) -> Result<HostPage, Error> {
        let (hosts, more) = self.page::<Host>(("host", ""), page).await?;
        let next_marker = hosts.last().filter(|_| more).map(|host| host.name.clone());
        Ok(HostPage { hosts, next_marker })
    }

    pub(super) async fn report_hardware(
        self: Arc<Self>,
        host: HostName,
        report: HardwareReport,
    ) -> Result<HardwareReceipt, Error> {
        check_report(&report)?;
        match self.apply(None, Command::Report(host, report), None).await? {
            Output::Receipt(receipt) => Ok(receipt),
            other => Err(super::unexpected(other)),
        }
    }
}
