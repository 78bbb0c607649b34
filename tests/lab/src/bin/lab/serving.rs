//! The demo's last part: a web server keeps answering while its machine loses power.

use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use hidra_lab::{Lab, Process};

use crate::demo::{show, PATIENCE};

const CLIENT: usize = 1;
const FIRST: usize = 2;
const PATH: &str = "/etc/hidra/services/web.toml";
const SERVICE: &str = r#"nodes = [2, 3]

[[resource]]
command = ["httpd", "-f", "-h", "/tmp/www"]

[[resource]]
address = "192.0.2.10/24"
interface = "eth0"
"#;

pub fn run(lab: &Lab) -> Result<()> {
    lab.power_on(CLIENT)?;
    lab.join(CLIENT)?;
    say!("      Each node has this in {PATH}:\n");
    for line in SERVICE.lines() {
        say!("{}", format!("        {line}").trim_end());
    }
    let _managers = lab.on_each(|node| {
        lab.put(node, SERVICE.as_bytes(), PATH, 0o644)?;
        let script = format!("modprobe tun; ip address add 192.0.2.{node}/24 dev eth0; mkdir www; echo {node} >www/index.html");
        lab.sh(node, &script)?;
        lab.spawn(node, &["hidractl", "service", "manager"])
    })?;
    lab.sh(CLIENT, &format!("until hidractl service move web {FIRST}; do sleep 0.2; done"))?;
    lab.sh(CLIENT, "hidractl service move web --clear")?;
    show(lab, CLIENT, "hidractl service")?;

    // A request to a dead machine hangs, so the next does not wait for it.
    let fetch = "timeout 3 wget -qO- http://192.0.2.10/";
    let mut client = lab
        .spawn(CLIENT, &["sh", "-c", &format!("while sleep 0.1; do {fetch} 2>/dev/null & done")])?;
    let (server, _) = next_answer(&mut client)?;
    say!("\n      Node {CLIENT} asks for a page ten times a second, and node {server} answers. Cutting its power.");
    let killed = Instant::now();
    lab.kill(server)?;
    let (successor, pause) = loop {
        match next_answer(&mut client)? {
            (node, arrived) if node != server => break (node, arrived - killed),
            _ => ensure!(killed.elapsed() < Duration::from_secs(30), "a dead machine answers"),
        }
    };
    say!(
        "      After {} ms, node {successor} answers at the same address. (Emulated.)",
        pause.as_millis()
    );
    drop(client);
    show(lab, CLIENT, "hidractl service")
}

fn next_answer(client: &mut Process) -> Result<(usize, Instant)> {
    let line = client.next_line(PATIENCE)?;
    Ok((line.text.parse()?, line.arrived))
}
