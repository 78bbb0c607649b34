//! Talking QMP to a QEMU process.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::{json, Value};

use crate::slowdown;

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// What QEMU has announced.
#[derive(Default)]
pub(super) struct Events {
    pub watchdog_fired: Option<Instant>,
    pub has_bmc: bool,
    pub has_migrated: bool,
    /// The ids of the devices that the guest has let go of.
    pub removed_devices: Vec<String>,
}

pub(super) struct Monitor {
    socket: UnixStream,
    replies: Receiver<Value>,
    pub events: Arc<Mutex<Events>>,
}

impl Monitor {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let (reply, replies) = mpsc::channel();
        let events = Arc::<Mutex<Events>>::default();
        let (lines, shared) = (BufReader::new(socket.try_clone()?).lines(), Arc::clone(&events));
        thread::spawn(move || {
            for message in lines.map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok()) {
                if message.get("return").or(message.get("error")).is_some() {
                    let _ = reply.send(message);
                } else {
                    shared.lock().unwrap().record(&message);
                }
            }
        });
        Ok(Self { socket, replies, events })
    }

    pub fn execute(&self, command: &str, arguments: Value) -> io::Result<()> {
        writeln!(&self.socket, "{}", json!({ "execute": command, "arguments": arguments }))?;
        let reply = self.replies.recv_timeout(REPLY_TIMEOUT * slowdown());
        match reply.map_err(io::Error::other)?.get("error") {
            Some(error) => Err(io::Error::other(error.to_string())),
            None => Ok(()),
        }
    }
}

impl Events {
    fn record(&mut self, event: &Value) {
        match event["event"].as_str() {
            Some("WATCHDOG") => self.watchdog_fired = Some(instant_of(&event["timestamp"])),
            // A management controller resets the machine without that event.
            Some("SHUTDOWN") if self.has_bmc && event["data"]["reason"] == "guest-reset" => {
                self.watchdog_fired = Some(instant_of(&event["timestamp"]));
            }
            Some("MIGRATION") => self.has_migrated = event["data"]["status"] == "completed",
            Some("DEVICE_DELETED") => {
                self.removed_devices.extend(event["data"]["device"].as_str().map(String::from));
            }
            _ => {}
        }
    }
}

/// QEMU's own timestamp holds however late this thread gets to read it.
fn instant_of(timestamp: &Value) -> Instant {
    let part = |name| timestamp[name].as_u64().unwrap_or_default();
    let happened = UNIX_EPOCH
        + Duration::from_secs(part("seconds"))
        + Duration::from_micros(part("microseconds"));
    Instant::now() - SystemTime::now().duration_since(happened).unwrap_or_default()
}
