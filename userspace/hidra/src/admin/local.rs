//! Finding out which of the configured nodes this host is.

use super::UpOptions;
use crate::config::{Config, NodeAddress, NodeConfig};
use crate::sys::admin as sys;
use crate::{Error, Result};

/// An Ethernet interface of this host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// Its name.
    pub name: String,
    /// Its index.
    pub index: u32,
    /// Its address.
    pub mac: [u8; 6],
    /// Whether it is administratively up.
    pub is_up: bool,
    /// The bridge, bond or the like whose port it is. That takes its frames, so no node can use it.
    pub master: Option<String>,
}

impl Interface {
    fn usable(&self) -> Result<&Self> {
        let refusal = |master| Error::InterfaceIsPort { interface: self.name.clone(), master };
        self.master.clone().map(refusal).map_or(Ok(self), Err)
    }
}

/// A configured node whose address this host has, and the interface of a MAC address.
pub type Local<'a> = (&'a NodeConfig, Option<&'a Interface>);

/// Picks the one node that `options` allow and whose address is this host's.
pub fn find<'a>(
    config: &'a Config,
    options: &UpOptions,
    present: &'a [Interface],
) -> Result<Local<'a>> {
    let allowed = |node: &&NodeConfig| options.node.is_none_or(|id| id == node.id);
    let candidates: Vec<_> = config.nodes().iter().filter(allowed).collect();
    if let (Some(node), []) = (options.node, &candidates[..]) {
        return Err(Error::NotConfigured { node, configured: config.node_ids() });
    }

    let mut matches = Vec::new();
    let mut tried: Vec<&Interface> = Vec::new();
    let mut absent = None;
    for &node in &candidates {
        match node.address {
            NodeAddress::Udp(address) => {
                matches.extend(sys::is_local(address.ip()).then_some((node, None)));
            }
            NodeAddress::Mac(mac) => {
                let name = options.interface.as_deref().or(node.interface.as_deref());
                let Some(interface) = present.iter().find(|it| Some(&*it.name) == name) else {
                    absent = absent.or(Some(name));
                    continue;
                };
                matches.extend((interface.mac == mac).then_some((node, Some(interface))));
                if !tried.contains(&interface) {
                    tried.push(interface);
                }
            }
        }
    }

    if matches.is_empty() {
        // A bond gives its ports its own address.
        tried.iter().try_for_each(|it| it.usable().map(drop))?;
    }
    match (&matches[..], absent.filter(|_| tried.is_empty()), options.node) {
        (&[(node, interface)], ..) => Ok((node, interface.map(Interface::usable).transpose()?)),
        ([_, ..], ..) => Err(Error::SeveralLocalNodes(matches.iter().map(|it| it.0.id).collect())),
        ([], Some(None), _) => Err(Error::InterfaceUnnamed),
        ([], Some(Some(name)), _) => {
            Err(Error::NoInterface { name: name.into(), present: describe(present) })
        }
        ([], None, Some(node)) => {
            Err(Error::ForeignAddress { node, address: candidates[0].address })
        }
        ([], None, None) => Err(Error::NoLocalNode { ours: describe(tried) }),
    }
}

/// The interface of this node's second address, if that is a MAC address.
pub fn second_interface<'a>(
    ours: &NodeConfig,
    present: &'a [Interface],
) -> Result<Option<&'a Interface>> {
    let (address, mac) = match ours.second_address {
        Some(address @ NodeAddress::Mac(mac)) => (address, mac),
        Some(address @ NodeAddress::Udp(udp)) if !sys::is_local(udp.ip()) => {
            return Err(Error::ForeignAddress { node: ours.id, address });
        }
        _ => return Ok(None),
    };
    let is_allowed = |it: &Interface| ours.second_interface.iter().all(|name| *name == it.name);
    let (free, ports): (Vec<_>, Vec<_>) = present
        .iter()
        .filter(|it| it.mac == mac && is_allowed(it))
        .partition(|it| it.master.is_none());
    match (&free[..], ports.first()) {
        (&[interface], _) | (&[], Some(&interface)) => interface.usable().map(Some),
        _ => Err(Error::NoSecondInterface { address, present: describe(present) }),
    }
}

pub fn describe<'a>(interfaces: impl IntoIterator<Item = &'a Interface>) -> String {
    let line = |it: &Interface| format!("{} {}", it.name, NodeAddress::Mac(it.mac));
    let lines: Vec<_> = interfaces.into_iter().map(line).collect();
    if lines.is_empty() {
        return "none found".into();
    }
    lines.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = r#"
        version = 1
        name = "lab"
        interface = "eth0"
        node = [
            { id = 1, address = "02:00:00:00:00:01" },
            { id = 2, address = "02:00:00:00:00:02" },
            { id = 3, address = "02:00:00:00:00:03", interface = "priv" },
        ]"#;

    fn interfaces(host: &[(&str, u8)]) -> Vec<Interface> {
        let present = host.iter().zip(1..).map(|(&(name, last), index)| Interface {
            name: name.into(),
            index,
            mac: [2, 0, 0, 0, 0, last],
            is_up: true,
            master: None,
        });
        present.collect()
    }

    fn pick(host: &[(&str, u8)], node: Option<u32>, interface: Option<&str>) -> Result<u32> {
        let options = UpOptions { node, interface: interface.map(Into::into), ..<_>::default() };
        Ok(find(&CONFIG.parse().unwrap(), &options, &interfaces(host))?.0.id)
    }

    #[test]
    fn the_address_of_the_named_interface_decides() {
        assert_eq!(pick(&[("eth0", 2), ("eth1", 1)], None, None).unwrap(), 2);
        assert_eq!(pick(&[("eth0", 2), ("eth1", 1)], None, Some("eth1")).unwrap(), 1);
        assert_eq!(pick(&[("eth0", 9), ("priv", 3)], None, None).unwrap(), 3);
        assert_eq!(pick(&[("eth0", 1), ("priv", 3)], Some(3), None).unwrap(), 3);
    }

    #[test]
    fn the_second_interface_is_the_only_one_with_its_address_or_else_the_named_one() {
        let second = |host, setting| {
            let node = "{ id = 1, address = '020000000001', second_address = '020000000009' }";
            let text = format!("version = 1\nname = 'a'\n{setting}\nnode = [{node}]");
            let config: Config = text.parse().unwrap();
            second_interface(&config.nodes()[0], &interfaces(host)).map(|it| it.unwrap().index)
        };
        let with_vlan = &[("eth0", 1), ("eth1", 9), ("eth1.5", 9)];
        assert_eq!(second(&with_vlan[..2], "").unwrap(), 2);
        assert_eq!(second(with_vlan, "second_interface = 'eth1.5'").unwrap(), 3);
        for (host, setting) in
            [(&with_vlan[..1], ""), (with_vlan, ""), (with_vlan, "second_interface = 'eth0'")]
        {
            assert!(matches!(second(host, setting), Err(Error::NoSecondInterface { .. })));
        }
    }

    #[test]
    fn each_way_to_miss_has_its_own_error() {
        let error = |host, node| pick(host, node, None).unwrap_err();
        assert!(matches!(error(&[("eth7", 1)], None), Error::NoInterface { .. }));
        assert!(matches!(error(&[("eth0", 1)], Some(2)), Error::ForeignAddress { node: 2, .. }));
        assert!(matches!(error(&[("eth0", 1)], Some(4)), Error::NotConfigured { node: 4, .. }));
        assert!(matches!(error(&[("eth0", 1), ("priv", 3)], None), Error::SeveralLocalNodes(_)));
        assert!(error(&[("eth0", 9)], None).to_string().contains("eth0 02:00:00:00:00:09"));
    }
}
