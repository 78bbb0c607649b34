//! All of a node's files for services, which are taken or refused together.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{ensure, Context, Result};
use hidra::{NodeSet, Status};
use hidra_services_core::{longest_grace, name_nodes, Files, Nodes, Service};
use serde::{Deserialize, Serialize};

use super::agents::FenceAgents;
use super::definition::Definition;
use super::rooted;
use super::source::{check_owner, is_word, Source};

/// Each takes a membership of every manager, and a node of the largest cluster has 256.
const MAX_SERVICES: usize = 100;
/// It must fit in the name of a group.
const MAX_NAME_BYTES: usize = 48;

/// Their texts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    pub services: BTreeMap<String, Source>,
    pub fencing: Option<Source>,
}

/// What they mean.
#[derive(Default)]
pub struct Configuration {
    pub sources: Sources,
    pub services: BTreeMap<String, Definition>,
    pub agents: FenceAgents,
}

pub fn folder() -> PathBuf {
    rooted("etc/hidra/services")
}

/// The folder's files that are services, and those that are not. Editors' own are in neither list.
pub fn list() -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let folder = folder();
    let entries = match fs::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Default::default()),
        entries => entries.with_context(|| folder.display().to_string())?,
    };
    let mut paths = entries.map(|it| Ok(it?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|it| {
        it.file_name()
            .map(|it| it.as_encoded_bytes())
            .is_some_and(|it| !it.starts_with(b".") && !it.ends_with(b"~"))
    });
    paths.sort();
    Ok(paths.into_iter().partition(|it| it.extension().is_some_and(|it| it == "toml")))
}

impl Sources {
    pub fn read() -> Result<Self> {
        let (paths, mut services) = (list()?.0, BTreeMap::new());
        ensure!(
            paths.len() <= MAX_SERVICES,
            "{} has more than {MAX_SERVICES} services",
            folder().display()
        );
        for path in paths {
            check_owner(&folder(), &fs::metadata(folder())?)?;
            let name = path
                .file_stem()
                .and_then(|it| it.to_str())
                .filter(|it| is_word(it, "_-.") && it.len() <= MAX_NAME_BYTES);
            let advice =
                "a service's name has up to 48 letters, digits, dots, dashes and underscores";
            services.insert(
                name.with_context(|| format!("{path:?}: {advice}"))?.into(),
                Source::read(&path)?,
            );
        }
        Ok(Self { services, fencing: FenceAgents::read()? })
    }
}

impl Configuration {
    pub fn parse(sources: Sources) -> Result<Self> {
        let parsed =
            sources.services.iter().map(|(name, it)| Ok((name.clone(), Definition::parse(it)?)));
        let agents =
            sources.fencing.as_ref().map(FenceAgents::parse).transpose()?.unwrap_or_default();
        let configuration = Self { services: parsed.collect::<Result<_>>()?, agents, sources };
        configuration.services.keys().try_for_each(|it| configuration.check_relations(it))?;
        configuration.check_claims()?;
        Ok(configuration)
    }

    /// Reads the files, and checks them against the cluster unless the node has never been up.
    pub fn load(status: Option<&Status>) -> Result<Self> {
        let configuration = Self::parse(Sources::read()?)?;
        for (name, status) in
            configuration.services.keys().zip(std::iter::repeat(status).map_while(|it| it))
        {
            if !status.configured.is_empty() {
                configuration.check_against(name, status)?;
            }
        }
        Ok(configuration)
    }

    pub fn for_manager(&self, error: Option<String>) -> Files {
        let service = |(name, it): (&String, &Definition)| {
            let definition = self.sources.services[name].text.clone();
            (name.clone(), Service { rules: it.rules.clone(), definition })
        };
        Files {
            services: self.services.iter().map(service).collect(),
            agents: self.agents.for_manager(),
            error,
        }
    }

    /// A service, its partner, and so on. It ends even in a circle.
    fn partners<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let partners =
            std::iter::successors(Some(name), |it| self.services.get(*it)?.rules.with.as_deref());
        partners.take(self.services.len() + 1)
    }

    fn check_relations(&self, name: &str) -> Result<()> {
        let (Definition { rules, spans, .. }, source) =
            (&self.services[name], &self.sources.services[name]);
        let mut named =
            rules.with.iter().zip([&spans.with]).chain(rules.apart.iter().zip(&spans.apart));
        if let Some((other, span)) = named.find(|it| !self.services.contains_key(it.0)) {
            return Err(source.error(span.clone(), format!("there is no service {other:?}")));
        } else if self.partners(name).skip(1).any(|it| it == name) {
            let advice = "leave `with` out of the service that is to start first";
            return Err(
                source.error(spans.with.clone(), format!("this leads back to {name}; {advice}"))
            );
        }
        match rules
            .apart
            .iter()
            .zip(&spans.apart)
            .find(|it| self.partners(it.0).last() == self.partners(name).last())
        {
            Some((other, span)) => {
                Err(source.error(span.clone(), format!("{name} must also be with {other}")))
            }
            None => Ok(()),
        }
    }

    /// Two services with one address or disk would have it on two nodes.
    fn check_claims(&self) -> Result<()> {
        let mut owners = BTreeMap::new();
        for (name, Definition { resources, spans, .. }) in &self.services {
            for (index, resource) in resources.iter().enumerate() {
                for claim in resource.kind.claims() {
                    if let Some(other) = owners.insert(claim.clone(), name) {
                        if other != name || claim == resource.kind.to_string() {
                            let cause = format!("{claim} belongs to {other} already");
                            return Err(self.sources.services[name]
                                .error(spans.resources[index].clone(), cause));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn check_against(&self, name: &str, status: &Status) -> Result<()> {
        let (Definition { rules, resources, spans, grace, .. }, source) =
            (&self.services[name], &self.sources.services[name]);
        let hosts = NodeSet::from_iter(
            status.configured.iter().filter(|&it| !status.witnesses.contains(it)),
        );
        if !hosts.iter().any(|it| rules.allows(it)) {
            return Err(source
                .error(spans.nodes.clone(), format!("only the nodes {hosts} can run services")));
        } else if grace.is_some_and(|it| it > longest_grace(status.lease)) {
            let cause = format!(
                "with this cluster's lease, a grace is at most {:?}",
                longest_grace(status.lease)
            );
            return Err(source.error(spans.grace.clone(), cause));
        }
        let is_unfenced = |&node: &_| {
            rules.allows(node) && status.watchdog_ms == 0 && self.agents.of(node).is_none()
        };
        let unfenced = Nodes::from_iter(hosts.iter().filter(is_unfenced));
        match resources.iter().position(|it| it.kind.outlives_lease()).filter(|_| !unfenced.is_empty()) {
            None => Ok(()),
            Some(index) => Err(source.error(
                spans.resources[index].clone(),
                format!(
                    "{} could outlive its lease, and nothing fences {}; give hidra.toml a [watchdog], or write fencing.toml",
                    resources[index].kind,
                    name_nodes(&unfenced)
                ),
            )),
        }
    }
}
