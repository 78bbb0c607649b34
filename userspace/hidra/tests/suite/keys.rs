//! The key file, as people save it and as they damage it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{symlink, PermissionsExt};

use hidra::keys::{KeyError, Keys};

const OLD: &str = "00112233445566778899aabbccddeeff0123456789abcdeffedcba9876543210";
const NEW: &str = "c0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ff";

fn sample() -> String {
    format!("hidra-keys 1\n{OLD}\n{NEW}\n")
}

#[test]
fn the_file_of_version_1_is_written_as_it_is_read() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/hidra.key");
    let keys: Keys = sample().parse().unwrap();
    keys.create(&path).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap().split_once('\n').unwrap().1, sample());
    assert_eq!(Keys::load(&path).unwrap(), keys);
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn the_ways_that_editors_save_it_mean_the_same() {
    let text = format!("# made today\n{}", sample());
    for saved in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        text.replace('\n', "\r"),
        text.replace('\n', " \n\n\t"),
        text.replace('\n', " # note\n"),
        text.to_uppercase(),
        text.trim_end().into(),
    ] {
        assert_eq!(saved.parse::<Keys>().unwrap(), sample().parse().unwrap(), "{saved:?}");
    }
    assert_ne!(sample().replace("c0", "c1").parse::<Keys>().unwrap(), sample().parse().unwrap());
}

#[test]
fn each_mistake_is_named_with_its_line_and_no_key_is_quoted() {
    for (from, to, expected) in [
        ("hidra-keys 1\n", "", "line 1: a key file begins with"),
        ("keys 1\n", "keys ", "line 1: this release reads only version 1"),
        ("keys 1", "keys 2", "line 1: this release reads only version 1"),
        ("3210", "321", "line 2: a key has 64 digits, not 63"),
        ("3210\n", "3210", "line 2: a key has 64 digits, not 128"),
        ("0011", "0O11", "line 2: character 2 of the key is not"),
        (NEW, OLD, "line 3: the same key again"),
        ("keys 1", &format!("keys 1\n{}", "7".repeat(64)), "line 4: a third key"),
        (&format!("{OLD}\n{NEW}"), "", "it holds no key"),
    ] {
        let error = sample().replacen(from, to, 1).parse::<Keys>().unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(shown.starts_with(expected), "{shown}");
        assert!(!shown.contains(&OLD[8..16]) && !shown.contains(&NEW[..6]), "{shown}");
    }
}

#[test]
fn debug_output_gives_only_the_count() {
    assert_eq!(format!("{:?}", sample().parse::<Keys>().unwrap()), "Keys { count: 2, .. }");
}

#[test]
fn what_is_not_a_private_text_file_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("hidra.key");
    assert!(matches!(Keys::load(&path), Err(KeyError::Missing)));
    assert!(matches!(Keys::load(directory.path()), Err(KeyError::NotRegular)));
    let load = |bytes: &[u8], mode| {
        fs::write(&path, bytes).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        Keys::load(&path)
    };
    for mode in [0o640, 0o604, 0o620] {
        assert!(
            matches!(load(sample().as_bytes(), mode), Err(KeyError::Exposed(it)) if it == mode)
        );
    }
    assert!(matches!(load(b"\xff\xfeh\0", 0o600), Err(KeyError::NotUtf8)));
    assert!(matches!(load(&[b'\n'; 1 << 20], 0o600), Err(KeyError::TooLarge)));
    assert!(load(sample().as_bytes(), 0o400).is_ok());
}

#[test]
fn only_replace_changes_a_file_and_it_follows_a_link() {
    let directory = tempfile::tempdir().unwrap();
    let [path, link] = ["real", "link"].map(|name| directory.path().join(name));
    let mut keys: Keys = sample().parse().unwrap();
    keys.create(&path).unwrap();
    symlink(&path, &link).unwrap();
    keys.retire().unwrap();
    assert!(matches!(keys.create(&link), Err(KeyError::Exists)));
    assert_eq!(Keys::load(&path).unwrap().count(), 2);
    keys.replace(&link).unwrap();
    assert_eq!(Keys::load(&path).unwrap(), format!("hidra-keys 1\n{NEW}").parse().unwrap());
}
