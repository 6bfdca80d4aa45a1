//! Uploads on their way in and to hosts, and results on their way out. Each handler checks its caller.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Empty, Error, ErrorCode, HostName,
    api::{host_files::*, inventory::ByName, tracker::*},
    job::AttemptId,
    limits::IDS_PER_WAIT,
    results::NodeId,
    stream::StreamId,
};
use accelbus_service::Server;

use super::Api;
use crate::job::JobRecord;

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
        server.handle::<ListResultFiles, _, _>(self, Self::list_result_files).await?;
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
        server.handle::<BorrowResults, _, _>(self, Self::lend).await?;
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

    async fn list_result_files(
        self: Arc<Self>,
        caller: Caller,
        ByNode { id, node }: ByNode,
    ) -> Result<ResultFiles, Error> {
        let job = self.controlled_record(&caller, id).await?;
        self.files.summarize(caller, &job, node).await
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
        let (job, node) = self.attempt_on(&host, request.attempt).await?;
        self.files.stage(&job, node, &host, request).await
    }

    async fn lend(self: Arc<Self>, host: HostName, attempt: AttemptId) -> Result<Lent, Error> {
        let (job, _) = self.attempt_on(&host, attempt).await?;
        self.files.lend(job, host).await
    }

    /// The job, and the node that the host is in this attempt of it. Any other host or attempt is refused.
    async fn attempt_on(
        &self,
        host: &HostName,
        attempt: AttemptId,
    ) -> Result<(JobRecord, NodeId), Error> {
        let job = self.job_on(host, attempt.job).await?;
        let placement = job.placement_on(host).filter(|_| job.attempt_id() == attempt);
        let over =
            || Error::new(ErrorCode::Forbidden, format!("that attempt of job {} is over", job.id));
        let node = NodeId { job: job.id, node: placement.ok_or_else(over)?.rank };
        Ok((job, node))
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
        Nodes { nodes }: Nodes,
    ) -> Result<Empty, Error> {
        for node in nodes {
            self.files.remove_spare_from(&host, node).await?;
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
