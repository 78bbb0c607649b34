//! What is offered of the services Cluster and Maintenance. A member is a node with a replica, and its
//! id is the node's.

use std::collections::BTreeSet;
use std::sync::Arc;

use hidra_etcd_proto::alarm_request::AlarmAction;
use hidra_etcd_proto::cluster_server::Cluster;
use hidra_etcd_proto::maintenance_server::Maintenance;
use hidra_etcd_proto::*;
use hidra_kv::Summary;
use hidra_orb::{Availability, Replicas};
use tonic::{Request, Response, Status};

use super::errors::NO_LEADER;
use super::{Gateway, TERM, VERSION};

impl Gateway {
    pub(super) async fn summary(&self) -> Result<Summary, Status> {
        self.connection.ask(|store| store.summarize()).await
    }
}

/// The node of the serializer, if the store can be written.
pub fn leader(replicas: &Replicas) -> Option<u64> {
    let serializer = replicas.replicas.first().filter(|_| replicas.state == Availability::Serving);
    serializer.map(|it| it.address.node.into())
}

#[tonic::async_trait]
impl Cluster for Gateway {
    async fn member_list(
        self: Arc<Self>,
        _: Request<MemberListRequest>,
    ) -> Result<Response<MemberListResponse>, Status> {
        let (summary, replicas) = tokio::try_join!(self.summary(), self.connection.replicas())?;
        let running = replicas.replicas.iter().map(|it| it.address.node);
        let member = |node: u32| {
            let listed = summary.members.iter().find(|it| it.node == node).cloned();
            // A member without a name would show as one that has not started.
            let (name, client_ur_ls) =
                listed.map_or((format!("node-{node}"), Vec::new()), |it| (it.name, it.urls));
            Member { id: node.into(), name, client_ur_ls, ..Member::default() }
        };
        let members = BTreeSet::from_iter(running.chain(replicas.enrolled.iter().copied()))
            .into_iter()
            .map(member);
        Ok(MemberListResponse { header: self.header(0), members: members.collect() }.into())
    }
}

#[tonic::async_trait]
impl Maintenance for Gateway {
    async fn alarm(
        self: Arc<Self>,
        request: Request<AlarmRequest>,
    ) -> Result<Response<AlarmResponse>, Status> {
        let (request, summary) = (request.into_inner(), self.summary().await?);
        let member = request.member_id;
        let set = |is_raised| self.connection.ask(move |store| store.set_alarm(member, is_raised));
        let members = match (request.action(), request.alarm()) {
            (AlarmAction::Get, AlarmType::None | AlarmType::Nospace) => summary.alarms,
            (AlarmAction::Activate, AlarmType::Nospace) => set(true).await.map(|_| vec![member])?,
            (AlarmAction::Deactivate, AlarmType::Nospace) => {
                self.is_full.store(false, std::sync::atomic::Ordering::Relaxed);
                Vec::from_iter(set(false).await?.then_some(member))
            }
            (AlarmAction::Activate, AlarmType::Corrupt) => return Err(Status::unimplemented("")),
            _ => Vec::new(),
        };
        let alarms = members
            .into_iter()
            .map(|member_id| AlarmMember { member_id, alarm: AlarmType::Nospace.into() });
        Ok(AlarmResponse { header: self.header(summary.revision), alarms: alarms.collect() }.into())
    }

    /// Like etcd's, it is answered without a quorum too.
    async fn status(
        self: Arc<Self>,
        _: Request<StatusRequest>,
    ) -> Result<Response<StatusResponse>, Status> {
        let (summary, replicas) = tokio::join!(self.summary(), self.connection.replicas());
        let (summary, replicas) = (summary.ok(), replicas.ok());
        let leader = replicas.as_ref().and_then(leader);
        let own = replicas
            .iter()
            .flat_map(|it| &it.replicas)
            .find(|it| u64::from(it.address.node) == self.member_id);
        let alarms = summary
            .iter()
            .flat_map(|it| &it.alarms)
            .map(|it| format!("memberID:{it} alarm:NOSPACE "));
        let (revision, size) = summary.as_ref().map_or((0, 0), |it| (it.revision, it.size as i64));
        Ok(Response::new(StatusResponse {
            header: self.header(revision),
            version: VERSION.into(),
            db_size: size,
            db_size_in_use: size,
            leader: leader.unwrap_or(0),
            raft_term: TERM,
            raft_index: own.map_or(0, |it| it.applied + it.lag),
            raft_applied_index: own.map_or(0, |it| it.applied),
            errors: leader.is_none().then(|| NO_LEADER.into()).into_iter().chain(alarms).collect(),
            ..StatusResponse::default()
        }))
    }

    /// A compaction has freed the space already. Scripts for etcd do this next, and must not fail.
    async fn defragment(
        self: Arc<Self>,
        _: Request<DefragmentRequest>,
    ) -> Result<Response<DefragmentResponse>, Status> {
        Ok(DefragmentResponse { header: None }.into())
    }
}
