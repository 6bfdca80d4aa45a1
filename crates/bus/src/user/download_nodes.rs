//! Takes a download through the nodes of its job, one after another.

use accelbus_files::{
    listing::Missing,
    nodes::{DownloadedNode, Search},
};
use accelbus_protocol::{
    Error, ErrorCode,
    api::tracker::{ById, Get, OpenDownloadRequest, OpenedDownload},
    job::JobId,
    limits::NODES_PER_JOB,
};

use super::{Client, DownloadOptions};

/// How far a download has come through the nodes.
pub(super) struct NodeTour<'a> {
    client: &'a Client,
    id: JobId,
    options: &'a DownloadOptions,
    /// The first reply says how many nodes there are, so a job on one host needs no other request.
    nodes: Option<u32>,
    next: u32,
    pub search: Search,
    /// A node was given up that may be reached later.
    pub may_be_resumed: bool,
}

impl<'a> NodeTour<'a> {
    pub fn new(client: &'a Client, id: JobId, options: &'a DownloadOptions) -> Self {
        let (nodes, search) = (options.source.then_some(1), Search::new(&options.paths));
        Self { client, id, options, nodes, next: 0, search, may_be_resumed: false }
    }

    /// The request for the next node that may have any of the wanted files.
    pub async fn next(&mut self) -> Result<Option<OpenDownloadRequest>, Error> {
        if self.nodes.is_none()
            && !self.search.concerns(DownloadedNode { node: 0, nodes: NODES_PER_JOB })
        {
            self.nodes = Some(self.client.job(self.id).await?.node_count());
        }
        let nodes = self.nodes.unwrap_or(1);
        let node = (self.next..nodes)
            .find(|node| self.search.concerns(DownloadedNode { node: *node, nodes }));
        let Some(node) = node else { return Ok(None) };
        self.next = node + 1;
        let DownloadOptions { attempt, source, .. } = *self.options;
        Ok(Some(OpenDownloadRequest { id: self.id, node, attempt, source, tried: Vec::new() }))
    }

    pub fn note_reply(&mut self, reply: &OpenedDownload) {
        self.nodes = Some(reply.nodes.unwrap_or(1));
    }

    /// Goes on without this node if the fault is the node's alone. Otherwise it gives the error back.
    pub async fn give_up(&mut self, node: u32, error: Error) -> Result<(), Error> {
        let is_general =
            matches!(error.code, ErrorCode::Invalid | ErrorCode::TooLarge | ErrorCode::Forbidden);
        if is_general || self.nodes == Some(1) {
            return Err(error);
        }
        // This also shows that the broker answers, so that its absence is not waited out once for each node.
        let job = self.client.call_within::<Get>(&ById { id: self.id }, crate::CALL_TIMEOUT).await;
        let Ok(nodes @ 2..) = job.map(|job| job.node_count()) else { return Err(error) };
        self.nodes = Some(nodes);
        self.may_be_resumed |= error.is_transient();
        self.search.give_up(DownloadedNode { node, nodes }, error);
        Ok(())
    }

    /// Gives the folders of the nodes that were given up. See [`Search::conclude`].
    pub fn conclude(self) -> Result<Missing, Error> {
        self.search.conclude(self.id, self.nodes.unwrap_or(1))
    }
}
