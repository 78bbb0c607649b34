//! Which object a reference is to, and that as text.

use std::fmt;
use std::str::FromStr;

use hidra_orb_core::replication::Identity;
use hidra_orb_core::{ObjectId, Peer, Target};
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind};

/// The 1 is the version of the text.
const PREFIX: &str = "hidra:1:";
const NIL: &str = "nil";

/// It keeps no object alive. Variants are only ever added at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    Nil,
    Plain(Target),
    Replicated(Identity),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => write!(f, "{PREFIX}{NIL}"),
            Self::Plain(Target { owner, object }) => write!(f, "{PREFIX}{owner}:{:x}", object.0),
            Self::Replicated(Identity { name, instance }) => {
                write!(f, "{PREFIX}@{instance:x}:{name}")
            }
        }
    }
}

impl FromStr for Subject {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text.trim()).ok_or_else(|| {
            let message =
                format!("{text:?} is no reference; one looks like {PREFIX}2.7.65536:1f3c");
            Error::refused(ErrorKind::BadValue, message)
        })
    }
}

fn parse(text: &str) -> Option<Subject> {
    let (_, rest) =
        text.split_at_checked(PREFIX.len()).filter(|it| it.0.eq_ignore_ascii_case(PREFIX))?;
    if rest.eq_ignore_ascii_case(NIL) {
        return Some(Subject::Nil);
    }
    let (place, last) = rest.split_once(':')?;
    if let Some(instance) = place.strip_prefix('@') {
        let instance = u64::from_str_radix(instance, 16).ok()?;
        crate::naming::check_name(last).ok()?;
        return Some(Subject::Replicated(Identity { name: last.into(), instance }));
    }
    let numbers: Option<Vec<u32>> = place.split('.').map(|it| it.parse().ok()).collect();
    // A destination that is not exact could mean one port today and another tomorrow.
    let [node, joined @ (1..), port @ (0x1_0000..)] = numbers?[..] else { return None };
    let object = ObjectId(u64::from_str_radix(last, 16).ok()?);
    Some(Subject::Plain(Target { owner: Peer { node, joined, port }, object }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_as_people_copy_it() {
        let owner = Peer { node: 2, joined: 7, port: 65_536 };
        let plain = Subject::Plain(Target { owner, object: ObjectId(0x1f3c) });
        let replicated = Subject::Replicated(Identity { name: "A:b".into(), instance: 0xfe });
        for (subject, exact, copied) in [
            (Subject::Nil, "hidra:1:nil", "hidra:1:NIL\n"),
            (plain, "hidra:1:2.7.65536:1f3c", " HIDRA:1:2.7.65536:1F3C\r\n"),
            (replicated, "hidra:1:@fe:A:b", "Hidra:1:@FE:A:b "),
        ] {
            assert_eq!(subject.to_string(), exact);
            assert_eq!([exact.parse(), copied.parse()], [Ok(subject.clone()), Ok(subject)]);
        }
    }

    #[test]
    fn other_text_is_refused() {
        let bad = ["", "2.7.65536", "2.7:1", "2.0.65536:1", "2.7.80:1", "2.7.65536:x", "é", "@1:"];
        for text in bad.map(|rest| format!("{PREFIX}{rest}")) {
            assert_eq!(text.parse::<Subject>().unwrap_err().kind(), ErrorKind::BadValue, "{text}");
        }
        assert!("hidra:2:2.7.65536:1f3c".parse::<Subject>().is_err());
    }
}
