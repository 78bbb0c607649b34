//! A replica's files of version 1, byte for byte. Every later release must load these.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::{
    load, state_in, Action, Chunk, Contents, Files, Head, ImageWriter, Queue, Source, Store,
};
use crate::replication::metadata::Metadata;
use crate::replication::samples::records;
use crate::replication::settings::Settings;
use crate::Time;

const SNAPSHOT: (&str, &[u8]) =
    ("current/0000000001.snapshot", include_bytes!("samples/1.snapshot"));
const LOGS: [(&str, &[u8]); 2] = [
    ("current/0000000001.log", include_bytes!("samples/1.log")),
    ("current/0000000002.log", include_bytes!("samples/2.log")),
];

#[derive(Clone, Debug, Default, PartialEq)]
struct Folder(BTreeMap<PathBuf, Vec<u8>>);

impl Files for Folder {
    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let folder = folder.strip_prefix(".").unwrap_or(folder);
        let names = self.0.keys().filter_map(|it| it.strip_prefix(folder).ok()?.iter().next());
        Ok(names.map(|it| it.to_str().unwrap().into()).collect())
    }

    fn open(&self, path: &Path) -> io::Result<impl Read> {
        self.0.get(path).map(Vec::as_slice).ok_or(io::ErrorKind::NotFound.into())
    }

    fn read_uncached(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.open(path)?.bytes().collect()
    }
}

impl Folder {
    fn frozen() -> Self {
        Self(
            LOGS.iter()
                .chain([&SNAPSHOT])
                .map(|&(path, bytes)| (path.into(), bytes.into()))
                .collect(),
        )
    }

    fn contents(&self) -> Contents {
        load(self).unwrap().contents
    }

    fn serve(&mut self, store: &mut Store, queue: Queue) {
        while let Some(actions) = store.next_job(Time::ZERO, queue, true) {
            actions.into_iter().for_each(|action| self.perform(action));
            store.handle_done(Time::ZERO, queue, Ok(()));
        }
    }

    fn perform(&mut self, action: Action) {
        if let Action::Write { path, offset, bytes } = action {
            let (file, offset) = (self.0.entry(path).or_default(), offset as usize);
            file.splice(offset..file.len().min(offset + bytes.len()), bytes);
        } else if let Action::Rename { from, to } = action {
            let moved = |path: PathBuf| {
                path.strip_prefix(&from).map_or(path.clone(), |it| to.iter().chain(it).collect())
            };
            self.0 =
                std::mem::take(&mut self.0).into_iter().map(|it| (moved(it.0), it.1)).collect();
        }
    }
}

fn metadata() -> Metadata {
    let mut metadata = Metadata::new(3, Settings::default(), 1);
    records().iter().for_each(|record| metadata.enter(record));
    metadata
}

#[test]
fn version_1_is_written_byte_for_byte() {
    let (mut folder, metadata) = (Folder::default(), &metadata());
    let mut store = Store::new(5, &load(&folder).unwrap());
    let mut image = ImageWriter::new(&Head { interface: "i".into(), format: 1, metadata });
    store.begin_snapshot(Source::Creation { end: metadata.end, format: 1 });
    store.write_snapshot(
        image.write(Chunk { bytes: Bytes::from_static(b"state"), is_last: true }),
        None,
    );
    folder.serve(&mut store, Queue::Snapshot);
    let mut indexes = metadata.end + 1..;
    records().iter().for_each(|record| store.append(indexes.next().unwrap(), record));
    store.begin_snapshot(Source::Checkpoint { format: 1 });
    store.append(indexes.next().unwrap(), &records()[0]);
    folder.serve(&mut store, Queue::Log);
    assert_eq!(folder, Folder::frozen());
}

#[test]
fn version_1_loads_whole_even_with_a_torn_tail() {
    let mut folder = Folder::frozen();
    for tail in [&[][..], &[7; 3], &[0; 100]] {
        folder.0.get_mut(Path::new(LOGS[1].0)).unwrap().extend(tail);
        let Contents::Intact(intact) = folder.contents() else { panic!("it is not intact") };
        assert_eq!(intact.head.metadata, metadata());
        assert_eq!(intact.records, [&records()[..], &records()[..1]].concat());
        assert_eq!(state_in(&folder.0[&intact.snapshot]), Some(&b"state"[..]));
    }
}

#[test]
fn a_file_that_is_changed_cut_short_or_missing_is_damage() {
    let is_damaged = |path: &Path, change: &dyn Fn(&mut Vec<u8>)| {
        let mut folder = Folder::frozen();
        change(folder.0.get_mut(path).unwrap());
        folder.0.retain(|_, bytes| !bytes.is_empty());
        matches!(folder.contents(), Contents::Damaged(_))
    };
    for (path, bytes) in Folder::frozen().0 {
        for place in 0..bytes.len() {
            assert!(is_damaged(&path, &|it| it[place] ^= 4), "{path:?} at {place}");
            assert!(is_damaged(&path, &|it| it.truncate(place)), "{path:?} at {place}");
        }
    }
}
