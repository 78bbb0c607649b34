//! A client of kube-apiserver that creates, lists and deletes ConfigMaps, and watches them meanwhile. It
//! prints what it is told, and the host judges that.

use std::io::{self, BufRead, BufReader};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::{bail, Context, Result};
use serde_json::{json, Value};
use ureq::http::Request;
use ureq::tls::TlsConfig;
use ureq::Agent;

const OBJECTS: &str = "api/v1/namespaces/default/configmaps";
const WORKERS: usize = 8;
const PAGE: usize = 500;
const RETRY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    url: String,
    token: String,
}

struct Client {
    agent: Agent,
    args: Args,
}

fn version(object: &Value) -> Result<i64> {
    Ok(object["metadata"]["resourceVersion"]
        .as_str()
        .with_context(|| format!("{object} has no version"))?
        .parse()?)
}

impl Args {
    /// Each line of stdin is `create FROM TO`, `delete FROM TO` or `list`, and ends with a line `"done"`.
    pub fn run(self) -> Result<()> {
        let tls = TlsConfig::builder().disable_verification(true).build();
        let config =
            Agent::config_builder().tls_config(tls).http_status_as_error(false).proxy(None);
        let agent = config.max_idle_connections_per_host(2 * WORKERS).build().into();
        let client: &Client = Box::leak(Box::new(Client { agent, args: self }));
        let first = client.list()?;
        thread::spawn(move || {
            client
                .watch(first)
                .unwrap_or_else(|error| println!("{}", json!({ "failed": format!("{error:#}") })))
        });
        println!("\"done\"");
        for line in io::stdin().lines() {
            match Vec::from_iter(line?.split(' '))[..] {
                ["create", from, to] => {
                    each(from.parse()?..to.parse()?, |name| client.create(name))?
                }
                ["delete", from, to] => {
                    each(from.parse()?..to.parse()?, |name| client.delete(name))?
                }
                ["list"] => _ = client.list()?,
                ref words => bail!("{words:?} is no command"),
            }
            println!("\"done\"");
        }
        Ok(())
    }
}

fn each(numbers: std::ops::Range<usize>, act: impl Fn(&str) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(numbers.start);
    let work = || {
        std::iter::repeat_with(|| next.fetch_add(1, SeqCst))
            .take_while(|it| *it < numbers.end)
            .try_for_each(|it| act(&format!("object-{it}")))
    };
    thread::scope(|scope| {
        [(); WORKERS].map(|()| scope.spawn(work)).into_iter().try_for_each(|it| it.join().unwrap())
    })
}

impl Client {
    fn send(
        &self,
        method: &str,
        path: &str,
        body: &str,
    ) -> Result<ureq::http::Response<ureq::Body>> {
        let request =
            Request::builder().method(method).uri(format!("{}/{OBJECTS}{path}", self.args.url));
        let request = request
            .header("authorization", format!("Bearer {}", self.args.token))
            .header("content-type", "application/json");
        Ok(self.agent.run(request.body(body)?)?)
    }

    /// Repeats a request until it has one of these statuses. Says also whether that was the first attempt.
    fn insist(
        &self,
        method: &str,
        path: &str,
        body: &str,
        statuses: &[u16],
    ) -> Result<(u16, Value, bool)> {
        for attempt in 0.. {
            match self.send(method, path, body) {
                Ok(response) if statuses.contains(&response.status().as_u16()) => {
                    return Ok((
                        response.status().as_u16(),
                        serde_json::from_reader(BufReader::new(
                            response.into_body().into_reader(),
                        ))?,
                        attempt == 0,
                    ));
                }
                Ok(mut response)
                    if response.status().is_client_error() && response.status() != 429 =>
                {
                    bail!("{method} {path}: {}", response.body_mut().read_to_string()?);
                }
                _ => thread::sleep(RETRY),
            }
        }
        unreachable!()
    }

    fn create(&self, name: &str) -> Result<()> {
        let object = json!({ "metadata": { "name": name }, "data": { "filler": "x".repeat(500) } });
        match self.insist("POST", "", &object.to_string(), &[201, 409])? {
            (201, created, _) => println!("{}", json!({ "created": [name, version(&created)?] })),
            (_, _, false) => println!("{}", json!({ "created": [name, null] })),
            (_, conflict, true) => bail!("{name} was created twice: {conflict}"),
        }
        Ok(())
    }

    fn delete(&self, name: &str) -> Result<()> {
        match self.insist("DELETE", &format!("/{name}"), "", &[200, 404])? {
            (404, missing, true) => bail!("{name} is lost: {missing}"),
            _ => println!("{}", json!({ "deleted": name })),
        }
        Ok(())
    }

    /// Pages through all, and returns the version that they are of.
    fn list(&self) -> Result<i64> {
        let (mut objects, mut token) = (Vec::new(), String::new());
        loop {
            let (_, page, _) =
                self.insist("GET", &format!("?limit={PAGE}&continue={token}"), "", &[200])?;
            for object in page["items"].as_array().into_iter().flatten() {
                objects.push((object["metadata"]["name"].clone(), version(object)?));
            }
            token = page["metadata"]["continue"].as_str().unwrap_or_default().into();
            if token.is_empty() {
                println!("{}", json!({ "listed": [version(&page)?, objects] }));
                return version(&page);
            }
        }
    }

    /// As an informer does, it lists again when the server's cache no longer reaches back to its version.
    fn watch(&self, mut last: i64) -> Result<()> {
        println!("{}", json!({ "watching": last }));
        loop {
            let response = self.send("GET", &format!("?watch=true&resourceVersion={last}"), "");
            let body = response
                .ok()
                .filter(|it| it.status() == 200)
                .map(|it| BufReader::new(it.into_body().into_reader()));
            for line in body.into_iter().flat_map(|it| it.lines().map_while(Result::ok)) {
                let event: Value = line.parse()?;
                let (kind, object) = (&event["type"], &event["object"]);
                if kind != "ERROR" {
                    last = version(object)?;
                    println!(
                        "{}",
                        json!({ "event": [last, object["metadata"]["name"], kind == "DELETED"] })
                    );
                } else if object["code"] == 410 {
                    last = self.list()?;
                    println!("{}", json!({ "watching": last }));
                }
            }
            thread::sleep(RETRY);
        }
    }
}
