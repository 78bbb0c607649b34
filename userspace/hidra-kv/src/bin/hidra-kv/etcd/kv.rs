//! The service KV.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;

use hidra_etcd_proto::kv_server::Kv;
use hidra_etcd_proto::{
    CompactionRequest, CompactionResponse, DeleteRangeRequest, DeleteRangeResponse,
};
use hidra_etcd_proto::{
    PutRequest, PutResponse, RangeRequest, RangeResponse, TxnRequest, TxnResponse,
};
use hidra_kv::{complete, Answer, Outcome, Step, Transaction};
use prost::Message;
use tonic::{Request, Response, Status};

use super::errors::{key_not_found, no_lease, no_space, too_large, IntoStatus};
use super::{messages, requests, Gateway};

/// How often a large read starts again because its revision was compacted meanwhile.
const READ_ATTEMPTS: usize = 3;

impl Gateway {
    /// `bytes` is the size of the request.
    async fn run(&self, transaction: &Transaction, bytes: usize) -> Result<Outcome, Status> {
        let (connection, only_reads) = (&self.connection, transaction.only_reads());
        if !only_reads && bytes > self.args.max_request_bytes {
            return Err(too_large());
        }
        let mut attempts = 1;
        loop {
            let mut outcome = match only_reads {
                true => connection.call(|store| store.inspect(transaction)).await?,
                false => {
                    let written =
                        connection.call(|store| store.transact(transaction, &self.quota())).await;
                    written.inspect_err(|it| self.log_if_full(it))?
                }
            };
            if outcome.answers.iter().all(|answer| answer.remainder.is_empty()) {
                return Ok(outcome);
            }
            let incomplete = &mut outcome;
            let completed = Box::pin(
                connection.attempt(|store| async move { complete(&store, incomplete).await }),
            );
            match completed.await {
                Ok(Ok(())) => return Ok(outcome),
                // An error of etcd's would say that the write has had no effect.
                _ if !only_reads => {
                    return Err(Status::unknown("the write was done, but its large answer is lost"))
                }
                Ok(Err(_)) if attempts < READ_ATTEMPTS => attempts += 1,
                Ok(Err(compacted)) => return Err(compacted.into_status()),
                Err(status) => return Err(status),
            }
        }
    }

    fn log_if_full(&self, status: &Status) {
        if status.message() == no_space().message() && !self.is_full.swap(true, Relaxed) {
            tracing::warn!(
                "the store has met its quota, and refuses additions until `etcdctl alarm disarm`"
            );
        }
    }

    async fn step(&self, step: Step, bytes: usize) -> Result<Answer, Status> {
        let answer = self.run(&step.into(), bytes).await?.answers.pop();
        answer.ok_or_else(|| Status::internal("the store gave no answer"))
    }
}

#[tonic::async_trait]
impl Kv for Gateway {
    async fn range(
        self: Arc<Self>,
        request: Request<RangeRequest>,
    ) -> Result<Response<RangeResponse>, Status> {
        self.metrics.ranges.inc();
        let answer = self.step(requests::query(request.into_inner())?, 0).await?;
        Ok(messages::range(self.header(answer.revision), answer).into())
    }

    async fn put(
        self: Arc<Self>,
        request: Request<PutRequest>,
    ) -> Result<Response<PutResponse>, Status> {
        self.metrics.puts.inc();
        let (bytes, lease) = (request.get_ref().encoded_len(), request.get_ref().lease);
        match self.step(requests::put(request.into_inner())?, bytes).await {
            Ok(answer) => Ok(messages::put(self.header(answer.revision), answer).into()),
            // Outside a transaction, etcd misses the lease before it misses the key.
            Err(status) if lease != 0 && status.message() == key_not_found().message() => {
                let lease = self.connection.ask(|store| store.time_to_live(lease)).await?;
                Err(if lease.ttl_ms == 0 { no_lease() } else { status })
            }
            Err(status) => Err(status),
        }
    }

    async fn delete_range(
        self: Arc<Self>,
        request: Request<DeleteRangeRequest>,
    ) -> Result<Response<DeleteRangeResponse>, Status> {
        self.metrics.deletes.inc();
        let bytes = request.get_ref().encoded_len();
        let answer = self.step(requests::deletion(request.into_inner())?, bytes).await?;
        Ok(messages::deletion(self.header(answer.revision), answer).into())
    }

    async fn txn(
        self: Arc<Self>,
        request: Request<TxnRequest>,
    ) -> Result<Response<TxnResponse>, Status> {
        self.metrics.transactions.inc();
        let bytes = request.get_ref().encoded_len();
        let transaction = requests::transaction(request.into_inner(), self.args.max_txn_ops)?;
        let Outcome { revision, held, answers } = self.run(&transaction, bytes).await?;
        let (held, answers) = (&mut held.into_iter(), &mut answers.into_iter());
        Ok(messages::transaction(self.header(revision), &transaction, held, answers).into())
    }

    async fn compact(
        self: Arc<Self>,
        request: Request<CompactionRequest>,
    ) -> Result<Response<CompactionResponse>, Status> {
        let revision =
            self.connection.call(|store| store.compact(request.get_ref().revision)).await?;
        Ok(CompactionResponse { header: self.header(revision) }.into())
    }
}
