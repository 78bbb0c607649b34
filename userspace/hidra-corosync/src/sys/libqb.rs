//! The declarations of `qb/qbipcs.h` that the server uses.

use std::ffi::{c_char, c_int, c_void};

use nix::libc::{gid_t, uid_t};

pub type Service = *mut c_void;
pub type Connection = *mut c_void;
pub type Dispatch = unsafe extern "C" fn(fd: i32, revents: i32, data: *mut c_void) -> i32;

pub const IPC_SHM: c_int = 1;
pub const RATE_FAST: c_int = 0;
/// Corosync's library then refuses to multicast, and waits with its other requests.
pub const RATE_OFF_2: c_int = 4;

#[repr(C)]
pub struct ServiceHandlers {
    pub accept: extern "C" fn(Connection, uid_t, gid_t) -> i32,
    pub created: extern "C" fn(Connection),
    pub process: extern "C" fn(Connection, *mut c_void, usize) -> i32,
    pub closed: extern "C" fn(Connection) -> i32,
    pub destroyed: Option<extern "C" fn(Connection)>,
}

#[repr(C)]
pub struct PollHandlers {
    /// It is called only if `closed` fails.
    pub job_add: Option<extern "C" fn()>,
    pub add: extern "C" fn(c_int, i32, i32, *mut c_void, Dispatch) -> i32,
    pub modify: extern "C" fn(c_int, i32, i32, *mut c_void, Dispatch) -> i32,
    pub delete: extern "C" fn(i32) -> i32,
}

#[link(name = "qb")]
extern "C" {
    pub fn qb_ipcs_create(
        name: *const c_char,
        id: i32,
        kind: c_int,
        handlers: *const ServiceHandlers,
    ) -> Service;
    pub fn qb_ipcs_poll_handlers_set(service: Service, handlers: *const PollHandlers);
    pub fn qb_ipcs_enforce_buffer_size(service: Service, bytes: u32);
    pub fn qb_ipcs_run(service: Service) -> i32;
    pub fn qb_ipcs_request_rate_limit(service: Service, limit: c_int);
    pub fn qb_ipcs_service_id_get(connection: Connection) -> i32;
    pub fn qb_ipcs_connection_get_buffer_size(connection: Connection) -> i32;
    pub fn qb_ipcs_response_send(
        connection: Connection,
        data: *const c_void,
        bytes: usize,
    ) -> isize;
    pub fn qb_ipcs_event_send(connection: Connection, data: *const c_void, bytes: usize) -> isize;
    pub fn qb_ipcs_disconnect(connection: Connection);
}
