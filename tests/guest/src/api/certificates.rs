//! Certificates for the guests.

use anyhow::Result;
use hidra_lab::Lab;
use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, KeyPair};

/// Their folder, which is on the disk.
pub const PKI: &str = "/etc/hidra/pki";

/// A certificate authority.
pub struct Authority {
    name: String,
    certificate: Certificate,
    key: KeyPair,
}

impl Authority {
    /// A new one, whose certificate goes to all guests as `NAME.crt`.
    pub fn create(lab: &Lab, name: &str) -> Result<Self> {
        let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate()?);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, name);
        let certificate = parameters.self_signed(&key)?;
        distribute(lab, &format!("{name}.crt"), &certificate.pem())?;
        Ok(Self { name: name.into(), certificate, key })
    }

    /// Puts `NAME.crt` and `NAME.key` on all guests. The certificate is good for all their addresses.
    pub fn issue(&self, lab: &Lab, name: &str) -> Result<()> {
        let addresses = lab.nodes().map(|id| format!("10.0.0.{id}")).chain(["127.0.0.1".into()]);
        let (mut parameters, key) =
            (CertificateParams::new(Vec::from_iter(addresses))?, KeyPair::generate()?);
        parameters.distinguished_name.push(DnType::CommonName, format!("{name} of {}", self.name));
        let certificate = parameters.signed_by(&key, &self.certificate, &self.key)?;
        distribute(lab, &format!("{name}.crt"), &certificate.pem())?;
        distribute(lab, &format!("{name}.key"), &key.serialize_pem())
    }
}

fn distribute(lab: &Lab, file: &str, text: &str) -> Result<()> {
    lab.on_each(|id| {
        lab.put(id, text.as_bytes(), &format!("{PKI}/{file}"), 0o644)
            .and_then(|()| lab.sh(id, "sync"))
    })?;
    Ok(())
}
