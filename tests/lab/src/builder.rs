//! The choices made before a lab boots.

use std::path::PathBuf;

use crate::environment::image_for;
use crate::{image, Backend, Error, Lab, Link, Result};

/// The timing that `hidractl init` is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Preset {
    /// Safe on a busy host.
    Default,
    /// Notices failures sooner.
    Fast,
}

/// A guest's hardware watchdog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watchdog {
    /// The one that either backend has. QEMU's is an i6300ESB.
    Generic,
    /// The TCO timer of Intel's chipset. Like the next, it needs a kernel with its driver.
    Ich9,
    /// That of a management controller.
    Ipmi,
}

/// Describes a lab. [`Lab::builder`] makes one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) nodes: usize,
    pub(crate) preset: Preset,
    pub(crate) memory_mib: u32,
    pub(crate) cpus: u32,
    pub(crate) mtu: Option<u16>,
    pub(crate) links: &'static [Link],
    pub(crate) watchdog: Option<Watchdog>,
    pub(crate) swap_disk: bool,
    pub(crate) shared_disk: bool,
    pub(crate) outsiders: usize,
    pub(crate) private_first_link: bool,
    pub(crate) insecure: bool,
    pub(crate) image: PathBuf,
    pub(crate) system_disk: Option<PathBuf>,
    pub(crate) tree: Option<PathBuf>,
    pub(crate) kernel_args: Vec<String>,
    pub(crate) bare: bool,
    pub(crate) seed: u64,
    pub(crate) directory: Option<PathBuf>,
}

impl Lab {
    /// Three guests, each with one CPU and 256 MiB, that form a cluster with the default preset.
    /// They are native, unless `HIDRA_LAB_IMAGE` names an image for QEMU.
    pub fn builder() -> Builder {
        Builder {
            nodes: 3,
            preset: Preset::Default,
            memory_mib: 256,
            cpus: 1,
            mtu: None,
            links: &[Link::First],
            watchdog: None,
            swap_disk: false,
            shared_disk: false,
            outsiders: 0,
            private_first_link: false,
            insecure: false,
            image: image(),
            system_disk: None,
            tree: None,
            kernel_args: Vec::new(),
            bare: false,
            seed: 0,
            directory: None,
        }
    }
}

impl Builder {
    /// How many guests to boot, up to 128.
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// The cluster's timing.
    pub fn preset(self, preset: Preset) -> Self {
        Self { preset, ..self }
    }

    /// Each guest's memory.
    pub fn memory_mib(self, memory_mib: u32) -> Self {
        Self { memory_mib, ..self }
    }

    /// Each guest's processors.
    pub fn cpus(self, cpus: u32) -> Self {
        Self { cpus, ..self }
    }

    /// The MTU of the NICs and of the cluster, up to 9000.
    pub fn mtu(self, mtu: u16) -> Self {
        Self { mtu: Some(mtu), ..self }
    }

    /// Gives each guest a second NIC, on a second switch, and has the cluster use both.
    pub fn two_links(self) -> Self {
        Self { links: &Link::BOTH, ..self }
    }

    /// Gives each guest a hardware watchdog, and has the cluster fence with it.
    pub fn watchdog(self) -> Self {
        self.watchdog_of(Watchdog::Generic)
    }

    /// The same, with one of this kind. Only emulated guests have other kinds.
    pub fn watchdog_of(self, kind: Watchdog) -> Self {
        Self { watchdog: Some(kind), ..self }
    }

    /// Has emulated guests, each with a blank `/dev/vdb` to hibernate to, which lasts for one boot.
    pub fn swap_disk(self) -> Self {
        Self { swap_disk: true, ..self.backend(Backend::Emulated) }
    }

    /// Has the guests, which must be native, share an empty ext4 file system on `/dev/vdb`.
    pub fn shared_disk(self) -> Self {
        Self { shared_disk: true, ..self }
    }

    /// Boots so many more guests, which are no nodes of the cluster.
    pub fn outsiders(self, outsiders: usize) -> Self {
        Self { outsiders, ..self }
    }

    /// Gives each guest a second NIC, on a second switch, which the cluster does not use.
    pub fn public_link(self) -> Self {
        Self { private_first_link: true, ..self.two_links() }
    }

    /// Forms the cluster without a key.
    pub fn insecure(self) -> Self {
        Self { insecure: true, ..self }
    }

    /// For a lab that only this backend can run.
    pub fn backend(self, backend: Backend) -> Self {
        self.image(image_for(backend))
    }

    /// Has native guests, which see this folder of the host as `/debian`. What they write there
    /// stays in their own memory.
    pub fn tree(self, folder: impl Into<PathBuf>) -> Self {
        Self { tree: Some(folder.into()), ..self.backend(Backend::Native) }
    }

    /// Boots the kernel and the `initrd` of this folder, on the backend that they are for.
    pub fn image(self, folder: impl Into<PathBuf>) -> Self {
        Self { image: folder.into(), ..self }
    }

    /// Boots bare, emulated guests from copies of a Debian system's disk, which must start `lab-agent`.
    pub fn system_disk(self, disk: impl Into<PathBuf>) -> Self {
        Self { system_disk: Some(disk.into()), ..self.backend(Backend::Emulated) }
            .kernel_arg("root=/dev/vda net.ifnames=0")
            .bare()
    }

    /// Adds to the kernel's command line.
    pub fn kernel_arg(mut self, argument: impl Into<String>) -> Self {
        self.kernel_args.push(argument.into());
        self
    }

    /// Has the kernel check its heap for overruns, double frees and writes after free.
    pub fn slub_debug(self) -> Self {
        self.kernel_arg("slub_debug=FZP")
    }

    /// Only boots the guests: loads no module and forms no cluster.
    pub fn bare(self) -> Self {
        Self { bare: true, ..self }
    }

    /// Seeds the switch's random choices.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// An existing folder for disks and logs, in place of a temporary one. The logs stay there.
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// Boots the guests and, unless they are bare, waits until they have formed a cluster.
    pub fn boot(self) -> Result<Lab> {
        if !(1..=128).contains(&self.nodes) {
            return Err(Error::Invalid(format!("a lab has 1 to 128 guests, not {}", self.nodes)));
        }
        if let Some(mtu) = self.mtu.filter(|mtu| !(68..=9000).contains(mtu)) {
            return Err(Error::Invalid(format!("the MTU must be from 68 to 9000, not {mtu}")));
        }
        if let Some(tree) = self.tree.as_ref().filter(|it| !it.join("usr/bin").is_dir()) {
            let tree = tree.display();
            return Err(Error::Invalid(format!("{tree} is no system's tree: it has no usr/bin")));
        }
        Lab::boot(self)
    }
}
