//! Random requests about a few keys and leases, valid or not.

use fastrand::Rng;
use hidra_etcd_proto::compare::TargetUnion;
use hidra_etcd_proto::request_op::Request;
use hidra_etcd_proto::*;

/// With more than twelve, etcd's sorting would not keep equal entries in order.
const KEYS: [&[u8]; 10] =
    [b"\0", b"a", b"a\0", b"a/1", b"a/2", b"b", b"b\xff", b"c", b"d", b"\xff\xff"];
/// A few of these are more than one answer of the store carries.
const LARGE_BYTES: usize = 400_000;

pub struct Generator {
    pub random: Rng,
    pub has_large_values: bool,
    /// The stores' revision.
    pub revision: i64,
}

impl Generator {
    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn or_zero(&mut self, count: u32, make: impl FnOnce(&mut Self) -> i64) -> i64 {
        if self.one_in(count) {
            make(self)
        } else {
            0
        }
    }

    fn key(&mut self) -> Vec<u8> {
        if self.one_in(150) {
            Vec::new()
        } else {
            KEYS[self.random.usize(..KEYS.len())].into()
        }
    }

    fn range_of_keys(&mut self) -> (Vec<u8>, Vec<u8>) {
        let (first, second) = (self.key(), self.key());
        match self.random.u8(..10) {
            0..3 => (first, Vec::new()),
            3 => (first, vec![0]),
            4 => (first, second),
            5..7 => (vec![0], vec![0]),
            _ => (first.clone().min(second.clone()), first.max(second)),
        }
    }

    fn value(&mut self) -> Vec<u8> {
        vec![self.random.u8(253..); self.random.usize(..3)]
    }

    pub fn lease(&mut self) -> i64 {
        [1, 2, 3, -4][self.random.usize(..4)]
    }

    pub fn near_revision(&mut self) -> i64 {
        let reach = if self.one_in(4) { 60 } else { 8 };
        (self.revision + 2 - self.random.i64(0..reach)).max(1)
    }

    pub fn range(&mut self) -> RangeRequest {
        let (key, range_end) = self.range_of_keys();
        RangeRequest {
            key,
            range_end,
            limit: self.or_zero(2, |it| it.random.i64(-1..6)),
            revision: self.or_zero(3, Self::near_revision),
            sort_order: self.random.i32(0..3),
            sort_target: self.random.i32(0..5),
            serializable: self.one_in(5),
            keys_only: self.one_in(5),
            count_only: self.one_in(8),
            min_mod_revision: self.or_zero(10, Self::near_revision),
            max_mod_revision: self.or_zero(10, Self::near_revision),
            min_create_revision: self.or_zero(10, Self::near_revision),
            max_create_revision: self.or_zero(10, Self::near_revision),
        }
    }

    pub fn put(&mut self) -> PutRequest {
        let (ignore_value, ignore_lease) = (self.one_in(10), self.one_in(10));
        let value = match self.has_large_values && self.one_in(3) {
            _ if ignore_value && !self.one_in(5) => Vec::new(),
            true => vec![self.random.u8(..); LARGE_BYTES],
            false => self.value(),
        };
        PutRequest {
            key: self.key(),
            value,
            lease: self.or_zero(5, Self::lease),
            prev_kv: self.random.bool(),
            ignore_value,
            ignore_lease,
        }
    }

    pub fn deletion(&mut self) -> DeleteRangeRequest {
        let (key, range_end) =
            if self.one_in(3) { self.range_of_keys() } else { (self.key(), Vec::new()) };
        DeleteRangeRequest { key, range_end, prev_kv: self.random.bool() }
    }

    fn compare(&mut self) -> Compare {
        let (key, range_end) =
            if self.one_in(3) { self.range_of_keys() } else { (self.key(), Vec::new()) };
        let target = self.random.i32(0..5);
        let target_union = match if self.one_in(10) { self.random.i32(0..6) } else { target } {
            0 => Some(TargetUnion::Version(self.random.i64(0..4))),
            1 => Some(TargetUnion::CreateRevision(self.or_zero(2, Self::near_revision))),
            2 => Some(TargetUnion::ModRevision(self.or_zero(2, Self::near_revision))),
            3 => Some(TargetUnion::Value(self.value())),
            4 => Some(TargetUnion::Lease(self.or_zero(2, Self::lease))),
            _ => None,
        };
        Compare { result: self.random.i32(0..4), target, key, range_end, target_union }
    }

    pub fn transaction(&mut self, depth: u32) -> TxnRequest {
        let compare = (0..self.random.u8(..3)).map(|_| self.compare()).collect();
        let mut steps = || Vec::from_iter((0..self.random.u8(..4)).map(|_| self.step(depth)));
        TxnRequest { compare, success: steps(), failure: steps() }
    }

    fn step(&mut self, depth: u32) -> RequestOp {
        let request = match self.random.u8(..10) {
            _ if self.one_in(300) => None,
            0..4 => Some(Request::RequestPut(self.put())),
            // etcd lets a put follow a deletion without an end, and stops if that put keeps the value.
            4 | 5 => {
                let deletion = self.deletion();
                let range_end = if deletion.range_end == [0] {
                    vec![0xff; 3]
                } else {
                    deletion.range_end.clone()
                };
                Some(Request::RequestDeleteRange(DeleteRangeRequest { range_end, ..deletion }))
            }
            6 if depth < 2 => Some(Request::RequestTxn(self.transaction(depth + 1))),
            _ => Some(Request::RequestRange(self.range())),
        };
        RequestOp { request }
    }

    pub fn watch(&mut self) -> WatchCreateRequest {
        let (key, range_end) = self.range_of_keys();
        WatchCreateRequest {
            key,
            range_end,
            start_revision: self.or_zero(2, Self::near_revision),
            progress_notify: false,
            filters: (0..2).filter(|_| self.one_in(5)).collect(),
            prev_kv: self.random.bool(),
            watch_id: self.or_zero(3, |it| it.random.i64(1..6)),
            fragment: self.random.bool(),
        }
    }
}
