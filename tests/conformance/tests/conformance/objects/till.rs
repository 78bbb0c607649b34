//! A servant that tests can look into, and hold up.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};

use hidra_conformance::until;
use hidra_orb::{CallError, Error, Orb, Reference, Result};

use super::idl::shop::{till, Named, Overdrawn, Till, TillRef};

/// What a till, and those that it opens, share with the test.
#[derive(Default)]
pub struct Probe {
    pub entered: AtomicUsize,
    pub unreferenced: AtomicUsize,
    /// How many more calls may pass the gate.
    passes: Mutex<usize>,
    opened: Condvar,
}

impl Probe {
    pub fn admit(&self, calls: usize) {
        *self.passes.lock().unwrap() += calls;
        self.opened.notify_all();
    }

    /// Waits until so many calls have come to the gate, and checks that no more have.
    pub fn await_entered(&self, calls: usize) -> anyhow::Result<()> {
        await_exactly("calls at the gate", &self.entered, calls)
    }

    /// Waits until any call has come to the gate.
    pub fn await_any(&self) -> anyhow::Result<()> {
        until("a call at the gate", || Ok(self.entered.load(SeqCst) > 0))
    }

    /// Lets all calls pass from now on.
    pub fn open(&self) {
        self.admit(usize::MAX / 2);
    }

    pub fn await_unreferenced(&self, objects: usize) -> anyhow::Result<()> {
        await_exactly("unreferenced objects", &self.unreferenced, objects)
    }

    pub fn pass(&self) -> Result<()> {
        self.entered.fetch_add(1, SeqCst);
        *self.opened.wait_while(self.passes.lock().unwrap(), |it| *it == 0).unwrap() -= 1;
        Ok(())
    }
}

fn await_exactly(what: &str, counter: &AtomicUsize, count: usize) -> anyhow::Result<()> {
    until(&format!("{count} {what}"), || Ok(counter.load(SeqCst) >= count))?;
    assert_eq!(counter.load(SeqCst), count, "{what}");
    Ok(())
}

struct Drawer {
    orb: Orb,
    probe: Arc<Probe>,
    name: String,
    balance: i32,
    notes: Vec<i32>,
    kept: TillRef,
}

pub fn export(orb: &Orb) -> Result<(TillRef, Arc<Probe>)> {
    let probe = Arc::default();
    export_with(orb, &probe).map(|till| (till, probe))
}

fn export_with(orb: &Orb, probe: &Arc<Probe>) -> Result<TillRef> {
    let (name, balance, notes) = Default::default();
    let (kept, probe) = (TillRef::nil(), probe.clone());
    let drawer = Drawer { orb: orb.clone(), probe, name, balance, notes, kept };
    orb.export_notifying(drawer, |it| _ = it.probe.unreferenced.fetch_add(1, SeqCst))
}

/// The same object, as another ORB has it.
pub fn copy(till: &TillRef, orb: &Orb) -> Result<TillRef> {
    orb.parse_reference(&till.object().to_string())
}

impl Named for Drawer {
    fn name(&self) -> Result<String> {
        Ok(self.name.clone())
    }

    fn set_name(&mut self, name: String) -> Result<()> {
        self.name = name;
        Ok(())
    }
}

impl Till for Drawer {
    fn add(&mut self, amount: i32) -> Result<i32, CallError<till::AddError>> {
        if self.balance + amount < 0 {
            return Err(Overdrawn { balance: self.balance }.into());
        }
        self.balance += amount;
        Ok(self.balance)
    }

    fn note(&mut self, number: i32) -> Result<()> {
        self.notes.push(number);
        Ok(())
    }

    fn notes(&self) -> Result<Vec<i32>> {
        Ok(self.notes.clone())
    }

    fn grow(&mut self, mut bytes: Vec<u8>, length: u32) -> Result<Vec<u8>> {
        bytes.resize(length as usize, 7);
        Ok(bytes)
    }

    fn read_out(&self, length: u32) -> Result<String> {
        Ok("x".repeat(length as usize))
    }

    fn stumble(&mut self) -> Result<()> {
        panic!("a loose floorboard");
    }

    fn lock_up(&mut self) -> Result<()> {
        self.probe.pass()
    }

    fn look(&self) -> Result<()> {
        self.probe.pass()
    }

    fn look_at(&self, other: TillRef) -> Result<()> {
        self.probe.pass().and_then(|()| other.look())
    }

    fn keep(&mut self, other: TillRef) -> Result<()> {
        self.kept = other;
        Ok(())
    }

    fn kept(&mut self) -> Result<TillRef> {
        Ok(self.kept.clone())
    }

    fn open_another(&mut self) -> Result<TillRef> {
        export_with(&self.orb, &self.probe)
    }

    fn itself(&mut self) -> Result<TillRef> {
        hidra_orb::this().narrow()
    }

    fn add_to(&mut self, other: TillRef, amount: i32) -> Result<i32> {
        other.add(amount).map_err(Error::failed)
    }
}
