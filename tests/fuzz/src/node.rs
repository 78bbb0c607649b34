//! One live node: the driver that the module and the daemon run, and the turns of its threads.

use std::cell::{Cell, RefCell};
use std::ops::DerefMut;

use hidra_core::errno::Errno;
use hidra_core::host::crc32c;
use hidra_core::membership::{Cursor, Owner, RunParams};
use hidra_core::node::NodeId;
use hidra_core::time::Instant;
use hidra_core::transport::Caller;
use hidra_core::uapi::{self, Address, Request, Up};
use hidra_core::wire::{FrameCodec, Keyring, Plane, SessionParams, VERSIONS};
use hidra_driver::{Descriptor, Heartbeat, Keys, Next, Nodes, Platform, Port, StateWriter, Waiter};

use crate::call::Call;
use crate::platform::{index, File, Machine, Nic, Nobody};
use crate::SPIN;

pub struct Node {
    pub machine: Machine,
    pub nic: Nic,
    pub file: File,
    pub cursor: Cell<Cursor>,
    /// The ports whose descriptors are open.
    pub ports: Vec<(Address, Port<Machine>)>,
    pub has_second_link: Cell<bool>,
    threads: RefCell<Vec<Thread>>,
    /// Codecs with its keys and session, so that its frames can be changed and still be its own.
    codecs: RefCell<[FrameCodec; 2]>,
    /// No two runs in a cluster have the same.
    next_session: Cell<u32>,
}

/// It takes a turn only when a real thread would, so a wake-up that the driver forgets is missed here too.
struct Thread {
    waiter: Waiter,
    /// The frames that end its wait.
    plane: Option<Plane>,
    next: Next,
    turn: Box<dyn FnMut(&Machine) -> Next>,
}

impl Node {
    pub fn new(place: u32, now: Instant) -> Self {
        let codec = |plane| FrameCodec::new(plane, SessionParams::none()).unwrap();
        Self {
            machine: Machine::new(now),
            nic: Nic::default(),
            file: File::default(),
            cursor: Cell::default(),
            ports: Vec::new(),
            has_second_link: false.into(),
            threads: RefCell::default(),
            codecs: [Plane::Control, Plane::Data].map(codec).into(),
            next_session: (place << 16).into(),
        }
    }

    /// Makes a request as root, on a new descriptor.
    pub fn ask<R: Request>(&mut self, request: &mut R) -> Result<(), Errno> {
        self.ask_as(Owner(0), None, &mut Call::default(), request)
    }

    /// Makes a request on the descriptor of an `owner`, which may be the one at a place in `ports`.
    pub fn ask_as<R: Request>(
        &mut self,
        owner: Owner,
        port: Option<usize>,
        call: &mut Call,
        request: &mut R,
    ) -> Result<(), Errno> {
        (call.number, call.argument) = (R::NR, request.as_bytes().into());
        let port = port.map(|place| &self.ports[place].1);
        let handle = Handle { node: self, owner, port, opened: Cell::new(None) };
        let outcome = hidra_driver::answer(&handle, call);
        request.as_mut_bytes().copy_from_slice(&call.argument);
        let opened = handle.opened.into_inner();
        self.ports.extend(opened);
        self.run_threads();
        outcome
    }

    pub fn is_up(&self) -> bool {
        self.machine.membership().is_up()
    }

    pub fn id(&self) -> NodeId {
        self.codecs.borrow()[0].session_params().me.id
    }

    pub fn session_params(&self) -> SessionParams {
        self.codecs.borrow()[0].session_params().clone()
    }

    pub fn impersonate(&self, params: &SessionParams) {
        self.codecs.borrow_mut().iter_mut().for_each(|codec| codec.renew(params));
    }

    pub fn codec(&mut self, plane: Plane) -> &mut FrameCodec {
        &mut self.codecs.get_mut()[index(plane)]
    }

    /// Gives the threads their turns, until all of them wait.
    pub fn run_threads(&self) {
        let (mut threads, machine) = (self.threads.borrow_mut(), &self.machine);
        for _ in 0..SPIN {
            let is_due = |thread: &&mut Thread| match thread.next {
                Next::Wait(deadline) => {
                    machine.woken[thread.waiter as usize].get()
                        || deadline <= machine.now()
                        || thread.plane.is_some_and(|plane| self.nic.has_frames(plane))
                }
                // A rest spares a processor, of which a script has no need.
                Next::Again | Next::Rest(_) => true,
                Next::End => false,
            };
            let Some(thread) = threads.iter_mut().find(is_due) else { return };
            machine.woken[thread.waiter as usize].set(false);
            thread.next = (thread.turn)(machine);
        }
        panic!("node {:?} spins", self.id());
    }

    /// Whether frames reach it.
    pub fn has_sockets(&self) -> bool {
        self.threads.borrow().iter().any(|it| it.next != Next::End)
    }

    fn join_threads(&self) {
        self.run_threads();
        assert!(!self.has_sockets(), "a thread of a node that is down has not ended");
        self.threads.take();
    }
}

struct Handle<'a> {
    node: &'a Node,
    owner: Owner,
    port: Option<&'a Port<Machine>>,
    opened: Cell<Option<(Address, Port<Machine>)>>,
}

impl Descriptor<Call> for Handle<'_> {
    type Platform = Machine;

    const BACKEND: u32 = uapi::BACKEND_MODULE;

    fn node(&self) -> &Machine {
        &self.node.machine
    }

    fn owner(&self) -> Owner {
        self.owner
    }

    fn up(&self, _: &mut Call, up: &Up, nodes: &Nodes, keys: &Keys) -> Result<(), Errno> {
        let Node { machine, nic, file, next_session, .. } = self.node;
        // A watchdog that starves would reset the machine, and let the node come up after that.
        machine
            .driver()
            .check_down()
            .or_else(|it| if it == Errno::Busy { Ok(()) } else { Err(it) })?;
        self.node.join_threads();

        let mut session = [0; 12];
        session[..4].copy_from_slice(&next_session.replace(next_session.get() + 1).to_be_bytes());
        let params = RunParams { up, nodes: &nodes.entries, keys, session, versions: VERSIONS };
        let (mut writer, mut run) = StateWriter::load(machine, file.clone(), &params)?;
        writer.record_start(machine, &mut run)?;
        let cluster = crc32c(0, up.name.split(|&byte| byte == 0).next().unwrap());
        let (me, keys) = (run.identity(), Keyring::new(keys).unwrap());
        self.node.impersonate(&SessionParams { cluster, me, session, versions: VERSIONS, keys });
        self.node.has_second_link.set(up.second_link != 0);

        let mut heartbeat = Heartbeat::new(nic.clone())?;
        machine.driver().start(up, run, |_, _| ());
        machine.driver().connect_transport(nic.clone());
        let thread = |waiter, plane, turn| Thread { waiter, plane, next: Next::Again, turn };
        self.node.threads.replace(vec![
            thread(Waiter::StateWriter, None, Box::new(move |it| writer.turn(it))),
            thread(Waiter::Monitor, Some(Plane::Control), Box::new(move |it| heartbeat.turn(it))),
            thread(
                Waiter::Transport,
                Some(Plane::Data),
                Box::new(|it| it.driver().transport_turn()),
            ),
        ]);
        Ok(())
    }

    fn down(&self) {
        self.node().driver().stop(uapi::DOWN_REQUESTED);
        self.node.join_threads();
    }

    /// Frames find their nodes by id, so there are no addresses.
    fn reconfigure(
        &self,
        _: &Nodes,
        propose: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        propose()
    }

    fn seek(&self, cursor: Cursor) -> Result<(), Errno> {
        self.node.cursor.set(cursor);
        Ok(())
    }

    fn port(&self) -> Option<&Port<Machine>> {
        self.port
    }

    fn open_port(&self, request: &mut uapi::PortOpen, caller: Caller) -> Result<(), Errno> {
        let port = Port::open(self.node(), request, caller, Nobody)?;
        self.opened.set(Some((request.address, port)));
        Ok(())
    }

    fn receiving(&self) -> impl DerefMut<Target = ()> {
        Box::new(())
    }

    fn blocking<T>(
        &self,
        call: &mut Call,
        _: &mut u64,
        mut attempt: impl FnMut(&mut Call) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        attempt(call)
    }
}
