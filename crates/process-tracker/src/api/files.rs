//! Uploads on their way in and to hosts, and results on their way out. Each handler checks its caller.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Empty, Error, ErrorCode, HostName,
    api::{host_files::*, inventory::ByName, tracker::*},
    limits::IDS_PER_WAIT,
    stream::StreamId,
};
use accelbus_service::Server;

use super::Api;

impl Api {
    pub(super) async fn mount_files(self: &Arc<Self>, server: &mut Server) -> Result<(), Error> {
        let files = &self.files;
        server
            .handle::<Upload, _, _>(files, async |files, caller, part| {
                files.take_part(&caller, part).await
            })
            .await?;
        server
            .handle::<OpenUpload, _, _>(files, async |files, caller, _| {
                Ok(OpenedUpload { stream: files.open_upload(caller).await? })
            })
            .await?;
        server.handle::<Download, _, _>(self, Self::download).await?;
        server.handle::<OpenDownload, _, _>(self, Self::open_download).await?;
        server
            .handle::<ListResults, _, _>(files, async |files, caller, request| {
                files.list_results(&caller, &request).await
            })
            .await?;
        server.handle::<Clean, _, _>(self, Self::clean).await?;
        server
            .handle::<GetStorage, _, _>(files, async |files, caller, _| {
                Ok(Storage {
                    disks: files.filling_disks(&caller),
                    fault: files.store_fault().await,
                })
            })
            .await?;

        server.handle::<FetchUpload, _, _>(self, Self::fetch_upload).await?;
        server.handle::<StageResults, _, _>(self, Self::stage).await?;
        server.handle::<Survey, _, _>(self, Self::survey).await?;
        server.handle::<GiveUpSpares, _, _>(self, Self::give_up_spares).await?;
        server.handle::<ReportDisk, _, _>(self, Self::report_disk).await?;
        server
            .handle::<Evacuate, _, _>(files, async |files, (), ByName { name }| {
                files.evacuate(name).await.and(Ok(Empty {}))
            })
            .await
    }

    async fn download(
        self: Arc<Self>,
        caller: Caller,
        request: DownloadRequest,
    ) -> Result<Downloaded, Error> {
        let job = self.controlled_record(&caller, request.id).await?;
        self.files.give_part(caller, &job, request).await
    }

    async fn open_download(
        self: Arc<Self>,
        caller: Caller,
        request: OpenDownloadRequest,
    ) -> Result<OpenedDownload, Error> {
        let job = self.controlled_record(&caller, request.id).await?;
        self.files.open_download(caller, &job, &request).await
    }

    async fn clean(self: Arc<Self>, caller: Caller, ById { id }: ById) -> Result<Cleaned, Error> {
        let job = self.controlled_record(&caller, id).await?;
        self.files
            .remove_results(
                &job,
                (&caller).into(),
                &format!("{} of {} cleaned them", caller.user, caller.project),
            )
            .await
    }

    async fn fetch_upload(
        self: Arc<Self>,
        host: HostName,
        ById { id }: ById,
    ) -> Result<StreamId, Error> {
        self.files.send_upload(&self.job_on(&host, id).await?, host).await
    }

    async fn stage(
        self: Arc<Self>,
        host: HostName,
        request: StageRequest,
    ) -> Result<StageStep, Error> {
        let job = self.job_on(&host, request.attempt.job).await?;
        if job.attempt_id() != request.attempt {
            return Err(Error::new(
                ErrorCode::Forbidden,
                format!("that attempt of job {} is over", job.id),
            ));
        }
        self.files.stage(&job, &host, request).await
    }

    async fn survey(
        self: Arc<Self>,
        host: HostName,
        Jobs { jobs }: Jobs,
    ) -> Result<Surveyed, Error> {
        if jobs.len() > IDS_PER_WAIT {
            return Err(Error::new(ErrorCode::TooLarge, "too many jobs").at("jobs"));
        }
        self.files.survey(&host, &jobs).await
    }

    async fn give_up_spares(
        self: Arc<Self>,
        host: HostName,
        Jobs { jobs }: Jobs,
    ) -> Result<Empty, Error> {
        for job in jobs {
            self.files.remove_spare_from(&host, job).await?;
        }
        Ok(Empty {})
    }

    async fn report_disk(
        self: Arc<Self>,
        host: HostName,
        space: DiskSpace,
    ) -> Result<Empty, Error> {
        self.files.note_disk(host, space);
        Ok(Empty {})
    }
}
